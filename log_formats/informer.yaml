# Informer, and the forecasting scripts that start from it. `Steps` is the length of an epoch.
lines:
  - match: 'Epoch: {epoch}, Steps: {total} \| Train Loss: '
    summary: true
rename: {steps: ""}
