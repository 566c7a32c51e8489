# Writes R's figures for the generated study:
#     python study.py | Rscript figures.R > figures.json

library(MASS)
library(survival)

study <- read.csv(file("stdin"), stringsAsFactors = TRUE)
study$grade <- factor(study$grade, c("none", "mild", "bad", "worst"), ordered = TRUE)

errors <- function(fit) sqrt(diag(vcov(fit)))
# The default grid is too coarse for the spline through it to have five digits.
limits <- function(fit) t(suppressMessages(confint(profile(fit, del = 0.1, maxsteps = 50))))
dropped <- function(fit) {
  table <- drop1(fit, test = "Chisq")[-1, ]
  list(drop_statistic = table$LRT, drop_df = table$Df)
}

binary <- glm(ill ~ age + dose + arm + dose:arm, binomial, study, offset = shift, epsilon = 1e-14)
counted <- glm(cbind(ill * copies, 2) ~ age + arm, binomial, study, epsilon = 1e-14)
ordinal <- polr(
  grade ~ I(age / 10) + dose + arm + offset(shift), study, weights = copies, Hess = TRUE, control = list(reltol = 1e-15)
)
plain_ordinal <- polr(grade ~ dose + arm, study, Hess = TRUE, control = list(reltol = 1e-15))
matched <- clogit(ill ~ age + dose + arm + offset(shift) + strata(stratum), study, eps = 1e-11)
smaller <- function(change) 2 * (matched$loglik[2] - update(matched, change)$loglik[2])
first <- 1:12

figures <- list(
  binary = c(dropped(binary), list(coef = coef(binary), limits = limits(binary))),
  counted = list(
    deviance = residuals(counted)[first], pearson = residuals(counted, "pearson")[first],
    response = residuals(counted, "response")[first], leverage = hatvalues(counted)[first],
    cooks_distance = cooks.distance(counted)[first]
  ),
  ordinal = list(coef = c(coef(ordinal), ordinal$zeta), std_err = errors(ordinal), aic = AIC(ordinal)),
  plain_ordinal = c(
    dropped(plain_ordinal), list(limits = limits(plain_ordinal), probability = t(fitted(plain_ordinal)[1:3, ]))
  ),
  matched = list(
    coef = coef(matched), std_err = errors(matched), log_likelihoods = matched$loglik,
    drop_statistic = c(smaller(. ~ . - age), smaller(. ~ . - dose), smaller(. ~ . - arm))
  )
)

object <- function(entries, indent) {
  paste0("{\n", paste0(indent, ' "', names(entries), '": ', entries, collapse = ",\n"), "\n", indent, "}")
}
numbers <- function(values) paste0("[", paste(signif(c(values), 10), collapse = ", "), "]")
writeLines(object(sapply(figures, function(model) object(sapply(model, numbers), " ")), ""))
