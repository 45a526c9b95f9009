defaults: [paper/gosavi]
