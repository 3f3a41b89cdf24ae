-- LuaSocket's blocking look-ups, as a module that a thread can be asked to call.
return require("socket").dns
