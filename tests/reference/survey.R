source("common.R")
library(survey)
options(warn = 2)

# Logits under a saturated model, whose estimates are means and a regression. Codes of clusters repeat between strata.
data <- read_logits("single")
data$stratum <- findInterval(data$school, c(3, 6, 14, 25))
data$psu <- ave(data$school, data$stratum, FUN = function(x) match(x, sort(unique(x))))
data$kept <- !data$school %in% c(7, 15, 16, 17)

designs <- list(
  clusters = svydesign(~psu, strata = ~stratum, weights = ~weight, data = data, nest = TRUE),
  persons = svydesign(~1, strata = ~stratum, weights = ~weight, data = data)
)
estimates <- function(fit) list(est = unname(coef(fit)), se = unname(SE(fit)))
fits <- lapply(designs, function(design) list(
  df = degf(design),
  regression = estimates(svyglm(x1 ~ age + girl, design)),
  subset = estimates(svyglm(x1 ~ age + girl, subset(design, kept))),
  domains = estimates(svyby(~x1, ~girl, design, svymean))
))
store("survey", "survey", list(design = data[c("stratum", "psu", "kept")], fits = fits))
