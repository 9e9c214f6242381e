import { $ } from "./common/dom.js";
import { askForKey, authorization, storedKey } from "./common/key.js";
import { getJson } from "./common/server.js";

async function load() {
  $("problem").textContent = "";
  try {
    const spec = await getJson("openapi.json", { asks: true });
    SwaggerUIBundle({
      // Swagger UI would send "Try it out" to the root of the host, which is wrong under a proxy's prefix.
      spec: { ...spec, servers: [{ url: new URL(".", location.href).href.slice(0, -1) }] },
      domNode: $("docs"),
      deepLinking: true,
      defaultModelsExpandDepth: -1,
      requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, ...authorization() } }),
    });
  } catch (error) {
    $("problem").textContent = error.message;
  }
  $("change-key").hidden = !storedKey() && !$("problem").textContent;
}

$("change-key").onclick = async () => (await askForKey()) && load();
load();
