# Times one task for peers.py: reads a JSON request from stdin, and prints the seconds and the package's version.

need <- function(package) {
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) quit(status = 3)
}
item_names <- function(data) setdiff(names(data), "group")
one_factor <- function(data) paste("theta =~", paste(item_names(data), collapse = " + "))

lavaan_fit <- function(data, model = one_factor(data), missing = "listwise", ...) {
  fit <- cfa(model, data, std.lv = TRUE, meanstructure = TRUE, missing = missing, ...)
  stopifnot(lavInspect(fit, "converged"))
  fit
}

lavaan_scores <- function(data, ...) lavPredict(lavaan_fit(data, ...))

lavaan_bootstrap <- function(data, replicates, ...) lavaan_fit(data, se = "bootstrap", bootstrap = replicates, ...)

lavaan_standardised <- function(data, model) standardizedSolution(sem(model, data, meanstructure = TRUE))

lavaan_efa <- function(data) efa(data, nfactors = 1:6)

lavaan_ladder <- function(data) {
  fit <- function(...) lavaan_fit(data, group = "group", group.equal = c(...))
  lavTestLRT(fit(""), fit("loadings"), fit("loadings", "intercepts"), fit("loadings", "intercepts", "residuals"))
}

# Only the ladder's first test, the metric level against the configural, and of its chi-square alone.
semtools_permutations <- function(data, permutations) {
  # semTools evaluates the fits' calls again, so they must hold values.
  fit <- function(equal) do.call("cfa", list(one_factor(data), data, std.lv = TRUE, group = "group", group.equal = equal))
  permuteMeasEq(permutations, con = fit("loadings"), uncon = fit(""), AFIs = "chisq", showProgress = FALSE)
}

mirt_rasch <- function(data) fscores(mirt(data, 1, "Rasch", SE = TRUE, verbose = FALSE), full.scores.SE = TRUE)

mirt_graded <- function(data) fscores(mirt(data / 10, 1, "graded", SE = TRUE, verbose = FALSE), full.scores.SE = TRUE)

# lavPredict() takes far longer than the fit on ordered items, so the peer is timed without scores.
lavaan_ordered <- function(data, model) cfa(model, data / 10, std.lv = TRUE, ordered = TRUE, estimator = "WLSMV")

lme4_rasch <- function(data) {
  fit <- glmer(values ~ 0 + ind + (1 | person), cbind(stack(data), person = seq_len(nrow(data))), binomial)
  list(vcov(fit), ranef(fit))
}

# Standard errors are computed for the best start only.
openmx_mixture <- function(data, classes, starts, errors = TRUE) {
  p <- ncol(data)
  labels <- paste0("class", seq_len(classes))
  random_class <- function(name) {
    mxModel(
      name,
      mxMatrix("Full", p, 1, TRUE, runif(p, 0.5, 1.2), name = "loadings"),
      mxMatrix("Diag", p, p, TRUE, runif(p, 0.3, 0.8), lbound = 1e-3, name = "residuals"),
      mxMatrix("Full", 1, p, TRUE, colMeans(data) + rnorm(p, 0, 0.3), name = "means"),
      mxAlgebra(loadings %*% t(loadings) + residuals, name = "covariance"),
      mxExpectationNormal("covariance", "means", names(data)), mxFitFunctionML(vector = TRUE)
    )
  }
  fits <- lapply(seq_len(starts), function(start) {
    model <- mxModel(
      "mixture", lapply(labels, random_class), mxData(data, "raw"),
      mxMatrix("Full", 1, classes, seq_len(classes) > 1, 0, name = "logits"),
      mxExpectationMixture(labels, "logits", scale = "softmax"), mxFitFunctionML()
    )
    mxRun(mxModel(model, mxComputeGradientDescent()), silent = TRUE)
  })
  if (!errors) return(fits)
  best <- fits[[which.min(sapply(fits, function(fit) fit$output$fit))]]
  mxRun(mxModel(best, mxComputeSequence(list(mxComputeNumericDeriv(), mxComputeStandardError()))), silent = TRUE)
}

need("jsonlite")
request <- fromJSON(readLines(file("stdin"), warn = FALSE))
need(request$package)
values <- readBin(request$path, "double", request$rows * length(request$columns))
data <- as.data.frame(matrix(ifelse(is.nan(values), NA, values), request$rows, dimnames = list(NULL, request$columns)))
if (!grepl("(rasch|graded|ordered)$", request$task)) data[item_names(data)] <- qlogis(as.matrix(data[item_names(data)]) / 100)

seconds <- function() {
  set.seed(1)
  sum(system.time(do.call(request$task, c(list(quote(data)), request$options)))[c("user.self", "sys.self")])
}
# The first run is the warm-up, unless it is so long that warming up makes little difference.
best <- seconds()
if (best < 5) best <- min(replicate(if (best < 1) 5 else 1, seconds()))
cat("\n", best, packageDescription(request$package)$Version, "\n")
