std = "lua54"
max_line_length = 100
self = false
exclude_files = { "build/", "build-*/", "**/node_modules/" }

files["spec"] = { std = "+busted" }
files["**/*_spec.lua"] = { std = "+busted" }
-- Declarations name their arguments without using them, and a type cannot be wrapped.
files["types"] = { unused = false, unused_args = false, max_comment_line_length = false }
