# Fits what sem_texts.py wrote to the file given. Any further arguments name the cases to redo, and the rest are kept.
source("common.R")
suppressMessages(library(lavaan))
options(warn = 1)

GIVEN <- jsonlite::read_json(commandArgs(TRUE)[1], simplifyVector = TRUE)
INDICES <- c("cfi", "tli", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper")
PLAIN <- c("npar", "ntotal", "logl", "chisq", "df", "baseline.chisq", "baseline.df", "srmr", INDICES)
ROBUST <- c(paste0(c("chisq", "baseline.chisq", "cfi", "rmsea"), ".scaled"), paste0(INDICES, ".robust"))

# lavaan's arguments for contirt's options and defaults.
arguments_of <- function(case) {
  data <- read_data(case$data)
  options <- case$options
  used <- vapply(names(data), function(name) grepl(paste0("\\b", name, "\\b"), c(case$model, name)[1]), NA)
  arguments <- list(
    data = data, meanstructure = TRUE, information = "observed", estimator = if (is.null(options$se)) "MLR" else "ML",
    missing = if (anyNA(data[used])) "ml" else "listwise", em.h1.args = list(tol = 1e-11, max_iter = 5000)
  )
  if (!is.null(options$weights)) {
    arguments <- c(arguments, sampling.weights = options$weights, sampling.weights.normalization = "group")
  }
  options[c("se", "weights", "factors", "items")] <- NULL
  c(arguments, setNames(options, chartr("_", ".", names(options))))
}

measures_of <- function(fit, case) {
  names <- c(PLAIN, if (is.null(case$options$se)) ROBUST)
  # With gaps, the robust indices of one model change with its rotation, and with how its predictors are made random.
  is_unstable <- !is.null(case$options$rotation) || isFALSE(case$options$fixed_x)
  if (is_unstable && lavInspect(fit, "options")$missing == "ml") names <- names[!endsWith(names, ".robust")]
  as.list(unclass(fitMeasures(fit, names)))
}

short <- function(values) signif(unname(values), 7)

# A row's name, as in "f=~x2" or "x1~1|east". The two sides of a covariance are sorted.
keys <- function(rows, labels) {
  swap <- rows$op == "~~" & mapply(function(a, b) order(c(a, b), method = "radix")[1] == 2, rows$lhs, rows$rhs)
  text <- ifelse(swap, paste0(rows$rhs, "~~", rows$lhs), paste0(rows$lhs, rows$op, ifelse(rows$op == ":=", "", rows$rhs)))
  if (!length(labels)) return(unname(text))
  unname(ifelse(rows$op == ":=", text, paste0(text, "|", labels[pmax(rows$block, 1)])))
}

parameters_of <- function(fit) {
  table <- parTable(fit)
  table <- table[!table$op %in% c("==", "<", ">"), ]
  all <- standardizedSolution(fit)
  stopifnot(all$lhs == table$lhs, all$rhs == table$rhs)
  list(
    key = keys(table, lavInspect(fit, "group.label")), free = as.integer(table$free > 0), given = table$exo,
    est = short(table$est), se = short(table$se), std_lv = short(standardizedSolution(fit, "std.lv", se = FALSE)$est.std),
    std_all = short(all$est.std), std_all_se = short(all$se)
  )
}

by_group <- function(fit, what) lavInspect(fit, what, drop.list.single.group = FALSE)

EXTRAS <- list(
  r2 = function(fit) unname(lapply(by_group(fit, "r2"), function(values) as.list(signif(unclass(values), 7)))),
  moments = function(fit) {
    residuals <- lavResiduals(fit, "cor.bollen", zstat = FALSE, summary = FALSE, drop.list.single.group = FALSE)
    lower <- function(matrix) short(matrix[lower.tri(matrix, TRUE)])
    unname(Map(
      function(implied, residual) {
        list(names = names(implied$mean), mean = short(c(implied$mean)), cov = lower(implied$cov), residual = round(lower(residual$cov), 7))
      },
      by_group(fit, "implied"), residuals
    ))
  },
  reliability = function(fit) {
    values <- suppressWarnings(semTools::reliability(fit, what = c("omega2", "ave")))
    if (!is.list(values)) values <- list(values)
    unname(lapply(values, function(part) list(factor = I(colnames(part)), omega = I(short(part[1, ])), ave = I(short(part[2, ])))))
  },
  score_test = function(fit) I(short(sort(lavTestScore(fit)$uni$X2))),
  modindices = function(fit) {
    rows <- suppressWarnings(modindices(fit))
    if (is.null(rows$block)) rows$block <- 1
    list(key = I(keys(rows, lavInspect(fit, "group.label"))), mi = I(signif(rows$mi, 6)), epc = I(signif(rows$epc, 6)))
  },
  theta = function(fit) {
    scores <- as.data.frame(lavPredict(fit, assemble = lavInspect(fit, "ngroups") > 1))
    rows <- seq(1, nrow(scores), by = 40)
    c(list(row = rows - 1), lapply(scores[rows, lavNames(fit, "lv.regular"), drop = FALSE], short))
  },
  # The same from the implied moments, where an observed mediator leads lavPredict() astray.
  posterior = function(fit) {
    data <- lavInspect(fit, "data")[rows <- seq(1, nobs(fit), by = 40), ]
    cov <- lavInspect(fit, "cov.all")
    weights <- solve(cov[colnames(data), colnames(data)], cov[colnames(data), lavNames(fit, "lv")])
    scores <- sweep(sweep(data, 2, lavInspect(fit, "mean.ov")) %*% weights, 2, lavInspect(fit, "mean.lv"), "+")
    c(list(row = rows - 1), lapply(as.data.frame(scores), short))
  }
)

# Runs an exported text as a colleague would: by the code in its comments.
run_exported <- function(case) {
  data <- read_data(case$data)
  home <- setwd(tempdir())
  on.exit(setwd(home))
  writeLines(case$exported, "model.txt")
  eval(parse(text = sub("^#", "", grep("^#     ", readLines("model.txt"), value = TRUE))))
  c(list(digest = case$digest), as.list(unclass(fitMeasures(fit, c("logl", "df")))))
}

describe <- function(case) {
  fit <- do.call(case$fitter, c(list(case$model), arguments_of(case)))
  stopifnot(lavInspect(fit, "converged"))
  result <- list(
    groups = I(lavInspect(fit, "group.label")), params = parameters_of(fit), measures = measures_of(fit, case)
  )
  for (name in case$extras) result[[name]] <- EXTRAS[[name]](fit)
  if (!is.null(case$exported)) result$exported <- run_exported(case)
  result
}

CRITERIA <- list(
  geomin = function(loadings) sum(exp(rowMeans(log(loadings^2 + 0.001)))),
  oblimin = function(loadings) sum(rowSums(loadings^2)^2 - rowSums(loadings^4))
)

# lavaan's errors after an oblique rotation are not those of the rotated estimates: a jackknife's differ by over 10%.
# So these are by the delta method from its vcov(), through the rotation that minimises the criterion.
oblique_errors <- function(fit, criterion) {
  table <- parTable(fit)
  table <- table[!table$op %in% c("==", "<", ">"), ]
  factors <- lavNames(fit, "lv")
  k <- length(factors)
  is_pair <- table$op == "~~" & table$lhs %in% factors
  pairs <- cbind(match(table$lhs[is_pair], factors), match(table$rhs[is_pair], factors))
  is_loading <- table$op == "=~"
  is_residual <- table$op == "~~" & !is_pair
  is_intercept <- table$op == "~1" & !table$lhs %in% factors
  free <- which(table$free > 0 & table$op != "~1")
  turn <- length(free) + seq_len(k * (k - 1))
  # The table's values, from those that are free and a rotation's off-diagonal elements.
  rotated <- function(x, standardised) {
    values <- replace(table$est, free, x[-turn])
    phi <- mix <- diag(k)
    phi[pairs] <- phi[pairs[, 2:1]] <- values[is_pair]
    mix[row(mix) != col(mix)] <- x[turn]
    mix <- mix / sqrt(rowSums(mix %*% phi * mix))
    loadings <- matrix(values[is_loading], ncol = k)
    sd <- if (standardised) sqrt(rowSums(loadings %*% phi * loadings) + values[is_residual]) else 1
    values[is_loading] <- loadings %*% solve(mix) / sd
    values[is_pair] <- (mix %*% phi %*% t(mix))[pairs]
    values[is_residual] <- values[is_residual] / sd^2
    values
  }
  x <- c(table$est[free], 0 * turn)
  complexity <- function(x) criterion(matrix(rotated(x, TRUE)[is_loading], ncol = k))
  steps <- diag(3e-5, length(x))
  slope <- function(x) vapply(turn, function(j) complexity(x + steps[j, ]) - complexity(x - steps[j, ]), 0)
  bend_at <- function(x) apply(steps, 1, function(step) slope(x + step) - slope(x - step)) / (2 * steps[1])
  x[turn] <- -solve(bend_at(x)[, turn], slope(x))  # a Newton step, from where lavaan's rotation stopped
  bend <- bend_at(x)
  follow <- rbind(diag(length(free)), -solve(bend[, turn], bend[, -turn]))
  cov <- vcov(fit)[table$free[free], table$free[free]]
  lapply(c(se = FALSE, std_all_se = TRUE), function(standardised) {
    jacobian <- numDeriv::jacobian(rotated, x, standardised = standardised) %*% follow
    own <- if (standardised) standardizedSolution(fit)$se else table$se
    short(ifelse(is_intercept, own, sqrt(rowSums(jacobian %*% cov * jacobian)) * (table$free > 0)))
  })
}

explore <- function(case) {
  set.seed(1)
  own <- list(nfactors = case$options$factors, ov.names = case$options$items)
  fit <- do.call("efa", c(own, arguments_of(case), output = "lavaan"))
  stopifnot(lavInspect(fit, "converged"))
  params <- parameters_of(fit)
  if (!is.null(criterion <- CRITERIA[[case$options$rotation]])) params <- modifyList(params, oblique_errors(fit, criterion))
  list(params = params, measures = measures_of(fit, case))
}

remake <- function(name, cases, run) {
  path <- file.path("results", paste0(name, ".json"))
  chosen <- commandArgs(TRUE)[-1]
  fits <- if (length(chosen)) jsonlite::read_json(path)$fits else list()
  for (key in if (length(chosen)) intersect(chosen, names(cases)) else names(cases)) {
    message(key)
    fits[[key]] <- run(cases[[key]])
  }
  fits <- fits[intersect(names(cases), names(fits))]
  json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(10), na = "null", null = "null")
  versions <- c(list(R = as.character(getRversion())), sapply(c("lavaan", "semTools"), packageDescription, fields = "Version", simplify = FALSE))
  # A line for each fit, where store() would take several times the room.
  lines <- paste(sprintf('"%s": %s', names(fits), vapply(fits, json, "")), collapse = ",\n")
  writeLines(sprintf('{"data": "simulated by simulate_sem.py", "versions": %s, "fits": {\n%s\n}}', json(versions), lines), path)
}

remake("sem", GIVEN$cases, describe)
remake("sem_efa", GIVEN$explorations, explore)
