source("common.R")
library(lavaan)
options(warn = 2)

ONE <- "theta =~ x1 + x2 + x3 + x4 + x5 + x6"
TWO <- "f =~ x1 + x2 + x3 \n g =~ x4 + x5 + x6"
THREE <- paste(TWO, "\n h =~ x7 + x8 + x9")
PAIR <- paste(ONE, "\n x5 ~~ x6")
REGRESSION <- paste(ONE, "\n theta ~ age + girl")
MIMIC <- paste(REGRESSION, "\n x3 ~ girl")
BIFACTOR <- paste(THREE, "\n general =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9")
LEVELS <- list(
  configural = "", metric = "loadings", scalar = c("loadings", "intercepts"),
  strict = c("loadings", "intercepts", "residuals")
)

# Each case is fitted to the complete data and to the data with missing values, by each of its `errors`.
# `extras` names what is stored besides the parameters and fit measures; other arguments go to cfa().
case <- function(data, model, extras = "items", errors = c("standard", "robust"), std.lv = TRUE, ...) {
  list(data = data, model = model, extras = extras, errors = errors, options = list(std.lv = std.lv, ...))
}
grouped <- function(data, model, level, ...) case(data, model, group = "group", group.equal = LEVELS[[level]], ...)
ALL <- c("items", "scores", "modindices")

CASES <- list(
  plain = case("single", ONE, ALL),
  weights = case("single", ONE, errors = "robust", sampling.weights = "weight"),
  clusters = case("single", ONE, errors = "robust", cluster = "school"),
  weights_clusters = case("single", ONE, errors = "robust", sampling.weights = "weight", cluster = "school"),
  alpha_one = case("single", "theta =~ 1*x1 + 1*x2 + 1*x3 + 1*x4 + 1*x5 + 1*x6", std.lv = FALSE),
  configural = grouped("groups", ONE, "configural", c("items", "modindices")),
  metric = grouped("groups", ONE, "metric"),
  scalar = grouped("groups", ONE, "scalar", ALL),
  strict = grouped("groups", ONE, "strict"),
  partial = grouped("groups", ONE, "scalar", group.partial = c("x2 ~ 1", "theta =~ x4", "x4 ~ 1")),
  residual_pair = case("single", PAIR, c("items", "scores")),
  labels = case("single", "theta =~ 0.8*x1 + l*x2 + l*x3 + x4 + x5 + x6 \n x4 ~~ v*x4 \n x5 ~~ v*x5", std.lv = FALSE),
  two_factors = case("factors", TWO, ALL),
  two_factors_groups = grouped("factors", TWO, "scalar", NULL),
  bifactor = case("factors", BIFACTOR, NULL, orthogonal = TRUE),
  second_order = case("factors", paste(THREE, "\n general =~ f + g + h"), NULL),
  factor_on_factor = case("factors", paste(TWO, "\n g ~ f"), NULL),
  covariates = case("single", REGRESSION, NULL),
  mimic = case("single", MIMIC, NULL)
)

PLAIN <- c("npar", "logl", "aic", "bic", "bic2", "srmr")
SCALED <- c("chisq", "pvalue", "baseline.chisq", "cfi", "tli", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper")
ROBUST <- c("cfi", "tli", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper")

# Add a, b and alpha of every loading as defined parameters, so that lavaan does the delta method.
with_definitions <- function(table) {
  table$label <- ifelse(table$label == "", table$plabel, table$label)
  loadings <- table[table$op == "=~", ]
  label <- function(op, rhs) {
    table$label[match(paste(loadings$rhs, op, rhs, loadings$group), with(table, paste(lhs, op, rhs, group)))]
  }
  nu <- label("~1", "")
  alpha <- ifelse(loadings$free > 0, loadings$label, sprintf("(%s + 0 * %s)", loadings$ustart, nu))
  rhs <- c(sprintf("%s / sqrt(%s)", alpha, label("~~", loadings$rhs)), sprintf("-%s / %s", nu, alpha), alpha)
  lhs <- paste0(rep(c("a_", "b_", "alpha_"), each = length(alpha)), seq_along(alpha))
  defined <- data.frame(
    id = nrow(table) + seq_along(lhs), lhs, op = ":=", rhs, user = 1L, block = 0L, group = 0L, free = 0L, ustart = NA,
    exo = 0L, label = lhs, plabel = ""
  )
  rbind(table[names(defined)], defined)
}

fit_case <- function(case, data, errors) {
  arguments <- c(case$options, list(
    data = data, meanstructure = TRUE, information = "observed", estimator = if (errors == "robust") "MLR" else "ML",
    missing = if (anyNA(data)) "ml" else "listwise", em.h1.args = list(tol = 1e-11, max_iter = 5000)
  ))
  fit <- do.call("cfa", c(list(case$model), arguments))
  if (!"items" %in% case$extras) return(fit)
  do.call("cfa", c(list(with_definitions(parTable(fit))), arguments))
}

describe <- function(fit, extras, errors) {
  stopifnot(lavInspect(fit, "converged"))
  labels <- lavInspect(fit, "group.label")
  keyed <- function(rows, columns) {
    cbind(rows[c("lhs", "op", "rhs")], block = if (length(labels)) labels[rows$group] else "", rows[columns])
  }
  table <- parTable(fit)
  stopifnot(table$est[table$op == "=~"] > 0)
  measures <- c(PLAIN, "df", "baseline.df", SCALED)
  if (errors == "robust") measures <- c(measures, paste0(SCALED, ".scaled"), paste0(ROBUST, ".robust"))
  result <- list(
    params = keyed(table[table$op %in% c("=~", "~~", "~", "~1") & table$exo == 0, ], c("est", "se")),
    measures = as.list(unclass(fitMeasures(fit, measures)))
  )
  if ("items" %in% extras) {
    for (name in c("a", "b", "alpha")) {
      rows <- table[table$op == ":=" & startsWith(table$lhs, paste0(name, "_")), ]
      result$items[paste0(name, c("", "_se"))] <- list(rows$est, rows$se)
    }
  }
  if ("scores" %in% extras && errors == "standard") {
    result$scores <- lapply(c(eap = "regression", ml = "Bartlett"), function(method) {
      scores <- as.data.frame(lavPredict(fit, method = method, assemble = length(labels) > 0))
      rows <- seq(1, nrow(scores), by = 25)
      cbind(row = rows - 1, scores[rows, lavNames(fit, "lv"), drop = FALSE])
    })
  }
  if ("modindices" %in% extras && errors == "standard") {
    indices <- suppressWarnings(modindices(fit))  # It warns that equality constraints are not tested.
    # A factor's own variance and mean only set its scale.
    result$modindices <- keyed(indices[indices$op == "=~" | (indices$op == "~~" & indices$lhs != indices$rhs), ], c("mi", "epc"))
  }
  result
}

fits <- results <- ladders <- list()
for (suffix in c("", "_missing")) {
  key <- function(name, errors) paste(name, if (suffix == "") "complete" else "missing", errors, sep = "-")
  for (name in names(CASES)) {
    for (errors in CASES[[name]]$errors) {
      fit <- fit_case(CASES[[name]], read_logits(paste0(CASES[[name]]$data, suffix)), errors)
      fits[[key(name, errors)]] <- fit
      results[[key(name, errors)]] <- describe(fit, CASES[[name]]$extras, errors)
    }
  }
  for (errors in c("standard", "robust")) {
    steps <- unname(fits[key(names(LEVELS), errors)])
    tests <- lavTestLRT(steps[[1]], steps[[2]], steps[[3]], steps[[4]])
    ladders[[key("ladder", errors)]] <- list(
      chisq_diff = tests[-1, "Chisq diff"], df_diff = tests[-1, "Df diff"], pvalue = tests[-1, "Pr(>Chisq)"]
    )
  }
}
store("lavaan", "lavaan", list(fits = results, ladders = ladders))
