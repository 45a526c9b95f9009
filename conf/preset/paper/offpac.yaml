defaults: [paper/released]
