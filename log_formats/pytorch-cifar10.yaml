# PyTorch's tutorial "Training a Classifier", and the many scripts that start from it.
lines:
  - match: '(?:^|INFO\W+)\[ *{epoch}, +{step}\] [\w ]*[Ll]oss'
  - match: 'Accuracy of the \w+ on the {} test images: {} ?%'
    split: test
rename: {test images: accuracy}
