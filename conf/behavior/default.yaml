# A finite problem's or a log's own; uniform on a named task; online on any other.
name: default
