// bun.js PORT FOLDER [tls]
const [port, folder, tls] = process.argv.slice(2);

const server = Bun.serve({
  hostname: "127.0.0.1",
  port,
  development: false,
  idleTimeout: 75,
  tls: tls && { cert: Bun.file(`${folder}/certificate.pem`), key: Bun.file(`${folder}/key.pem`) },
  routes: {
    "/users/:id": {
      GET(request) {
        // Quicker than `new URL`.
        const query = new URLSearchParams(request.url.slice(request.url.indexOf("?") + 1));
        return Response.json({ active: true, fields: query.get("fields"), id: request.params.id });
      },
    },
    "/orders": {
      async POST(request) {
        let total = 0;
        for (const item of (await request.json()).items) total += item.quantity;
        return Response.json({ total });
      },
    },
    "/files/:name": { GET: (request) => new Response(Bun.file(`${folder}/${request.params.name}`)) },
    "/echo": (request) => void server.upgrade(request, { data: { inRoom: false } }),
    "/room": (request) => void server.upgrade(request, { data: { inRoom: true } }),
  },
  websocket: {
    open(socket) {
      if (socket.data.inRoom) socket.subscribe("room");
    },
    message(socket, message) {
      if (socket.data.inRoom) server.publish("room", message);
      else socket.send(message);
    },
  },
});
