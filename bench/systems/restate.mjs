// The endpoint that restate.py registers with the Restate server.
import { createServer } from "node:http2";
import { createRequire } from "node:module";

const [packages, port] = process.argv.slice(2);
const restate = createRequire(`${packages}/`)("@restatedev/restate-sdk");

const step = (ctx, item) => ctx.run("echo", async () => item);

const bench = restate.workflow({
  name: "bench",
  handlers: {
    async run(ctx, { kind, size, item }) {
      if (kind === "fanout") {
        const steps = Array.from({ length: size }, (_, id) => step(ctx, { ...item, id }));
        return new Set((await restate.RestatePromise.all(steps)).map((result) => result.id)).size;
      }
      for (let i = 0; i < size; i++) item = await step(ctx, item);
      return item;
    },
  },
});

createServer({ maxSessionMemory: 512 }, restate.createEndpointHandler({ services: [bench] }))
  .listen(Number(port), "127.0.0.1");
