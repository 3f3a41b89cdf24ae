setImmediate(() => console.log("done=1"));
