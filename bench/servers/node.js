// node.js PORT FOLDER [tls]
const fs = require("fs");
const querystring = require("querystring");
const { WebSocketServer } = require("ws");

const [port, folder, tls] = process.argv.slice(2);

function sendJson(response, value) {
  const body = JSON.stringify(value);
  const headers = { "Content-Type": "application/json", "Content-Length": Buffer.byteLength(body) };
  response.writeHead(200, headers).end(body);
}

function answer(request, response) {
  const [path, query] = request.url.split("?");
  const [, first, second] = path.split("/");
  if (first === "users") {
    const fields = querystring.parse(query).fields;
    sendJson(response, { active: true, fields, id: decodeURIComponent(second) });
  } else if (first === "orders") {
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => {
      let total = 0;
      for (const item of JSON.parse(Buffer.concat(chunks)).items) total += item.quantity;
      sendJson(response, { total });
    });
  } else {
    const file = `${folder}/${second}`;
    response.writeHead(200, { "Content-Length": fs.statSync(file).size });
    fs.createReadStream(file, { highWaterMark: 1 << 20 }).pipe(response);
  }
}

const read = (name) => fs.readFileSync(`${folder}/${name}.pem`);
const server = tls
  ? require("https").createServer({ cert: read("certificate"), key: read("key") }, answer)
  : require("http").createServer(answer);
server.keepAliveTimeout = 75000;

const sockets = new WebSocketServer({ server });
sockets.on("connection", (socket, request) => {
  socket.on("error", () => {});
  socket.on("message", (message, binary) => {
    if (request.url === "/echo") return socket.send(message, { binary });
    for (const member of sockets.clients) member.send(message, { binary });
  });
});
server.listen({ host: "127.0.0.1", port, backlog: 4096 });
