defaults: [paper/bounded_ac]
