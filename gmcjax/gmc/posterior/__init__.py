"""What the draws give: imputations, synthetic rows and margins."""
