# Times one task for peers.py: reads a JSON request from stdin, and prints the seconds and the package's version.

need <- function(package) {
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) quit(status = 3)
}
item_names <- function(data) grep("^x", names(data), value = TRUE)
inside <- function(scores) ifelse(scores == 0, 0.5, ifelse(scores == 100, 99.5, scores))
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

lavaan_levels <- function(data, model, missing = "listwise") sem(model, data, cluster = "person", estimator = "MLR", missing = missing)

lavaan_time_ladder <- function(data) {
  wide <- reshape(data, idvar = "person", timevar = "time", direction = "wide", sep = "_")
  item <- rep(1:4, each = 3)
  each <- function(shared, text) sprintf(text, item, 0:2, if (shared) "" else 0:2)
  fit <- function(level) sem(c(
    each(level > 0, "t%2$d =~ NA*x%1$d_%2$d + l%1$d%3$s*x%1$d_%2$d"), each(level > 1, "x%1$d_%2$d ~ i%1$d%3$s*1"),
    each(level > 2, "x%1$d_%2$d ~~ r%1$d%3$s*x%1$d_%2$d"), sprintf("x%d_%d ~~ x%d_%d", item, c(0, 0, 1), item, c(1, 2, 2)),
    sprintf("t%1$d ~~ 1*t%1$d", if (level > 0) 0 else 0:2), if (level > 1) "t1 + t2 ~ 1"
  ), wide, estimator = "MLR")
  lavTestLRT(fit(0), fit(1), fit(2), fit(3))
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

# Theta's mean and variance, every residual variance, and the first two items' loadings and intercepts are moderated.
openmx_moderated <- function(data) {
  items <- item_names(data)
  slopes <- function(name, base, moderated) {
    mxMatrix("Full", 6, 3, c(rep(TRUE, 6), rep(1:6 <= moderated, 2)), c(rep_len(base, 6), rep(0, 12)), name = name)
  }
  mxRun(mxModel(
    "moderated", mxData(data, "raw"), mxMatrix("Full", 3, 1, FALSE, 1, c(NA, "data.age", "data.sex"), name = "x"),
    slopes("alpha", 1.5, 2), slopes("nu", colMeans(data[items]), 2), slopes("psi", 0, 6),
    mxMatrix("Full", 2, 3, rep(c(FALSE, TRUE), c(2, 4)), 0, name = "theta"),
    mxAlgebra(alpha %*% x, name = "loadings"), mxAlgebra(theta %*% x, name = "latent"),
    mxAlgebra(loadings %*% exp(latent[2, 1]) %*% t(loadings) + vec2diag(exp(psi %*% x)), name = "covariance"),
    mxAlgebra(t(nu %*% x + loadings %*% latent[1, 1]), name = "means"),
    mxExpectationNormal("covariance", "means", items), mxFitFunctionML()
  ), silent = TRUE)
}

need("jsonlite")
request <- fromJSON(readLines(file("stdin"), warn = FALSE))
need(request$package)
values <- readBin(request$path, "double", request$rows * length(request$columns))
data <- as.data.frame(matrix(ifelse(is.nan(values), NA, values), request$rows, dimnames = list(NULL, request$columns)))
if (!grepl("(rasch|graded|ordered)$", request$task)) data[item_names(data)] <- qlogis(inside(as.matrix(data[item_names(data)])) / 100)

seconds <- function() {
  set.seed(1)
  sum(system.time(do.call(request$task, c(list(quote(data)), request$options)))[c("user.self", "sys.self")])
}
# The first run is the warm-up, unless it is so long that warming up makes little difference.
best <- seconds()
if (best < 5) best <- min(replicate(if (best < 1) 5 else 1, seconds()))
cat("\n", best, packageDescription(request$package)$Version, "\n")
