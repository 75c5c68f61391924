// A stand-in sign-in provider, which speaks both OpenID Connect and GitHub's OAuth. Its page has a link for each account.

const { createHash, generateKeyPairSync, randomUUID, sign } = require("node:crypto");
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");

/** Each account's organisation or group. @type {Record<string, string>} */
const ACCOUNTS = { member: "acme", outsider: "elsewhere" };

/** @type {(url: string, client: {id: string, secret: string}) => import("node:http").Server} */
function provider(url, client) {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  /** By code, which is also the access token. @type {Map<string, {login: string, asked: URLSearchParams}>} */
  const grants = new Map();

  /** @param {object} claims */
  const idToken = (claims) => {
    const parts = [{ alg: "RS256", kid: "1" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
    return `${parts.join(".")}.${sign("sha256", Buffer.from(parts.join(".")), privateKey).toString("base64url")}`;
  };

  /** @param {URLSearchParams} asked */
  const authorize = (asked) =>
    Object.keys(ACCOUNTS).map((login) => {
      const back = new URLSearchParams({ code: randomUUID(), state: asked.get("state") ?? "" });
      grants.set(back.get("code") ?? "", { login, asked });
      return `<p><a href="${asked.get("redirect_uri")}?${back}">${login}</a>`;
    });

  /** @param {URLSearchParams} form */
  const redeem = (form) => {
    const grant = grants.get(form.get("code") ?? "");
    const challenge = createHash("sha256").update(form.get("code_verifier") ?? "").digest("base64url");
    if (form.get("client_secret") !== client.secret || grant?.asked.get("code_challenge") !== challenge) return undefined;
    const { login, asked } = grant;
    const person = { sub: login, email: `${login}@example.com`, email_verified: true, groups: [ACCOUNTS[login]] };
    const claims = { ...person, iss: url, aud: client.id, nonce: asked.get("nonce"), exp: Math.floor(Date.now() / 1000) + 600 };
    return { access_token: form.get("code"), token_type: "bearer", expires_in: 600, id_token: idToken(claims) };
  };

  return createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", url);
    if (pathname === "/login/oauth/authorize") {
      return void response.writeHead(200, { "content-type": "text/html" }).end(authorize(searchParams).join(""));
    }
    const login = grants.get(request.headers.authorization?.split(" ")[1] ?? "")?.login;
    const isFirstPage = Number(searchParams.get("page") ?? 1) === 1;
    /** @type {Record<string, unknown>} */
    const answers = {
      "/.well-known/openid-configuration": {
        issuer: url,
        authorization_endpoint: `${url}/login/oauth/authorize`,
        token_endpoint: `${url}/login/oauth/access_token`,
        jwks_uri: `${url}/keys`,
        id_token_signing_alg_values_supported: ["RS256"],
      },
      "/keys": { keys: [{ ...publicKey.export({ format: "jwk" }), kid: "1", alg: "RS256" }] },
      "/login/oauth/access_token": redeem(new URLSearchParams(await text(request))),
      ...(login && {
        "/api/v3": {},
        "/api/v3/user": { login },
        "/api/v3/user/emails": [{ email: `${login}@example.com`, primary: true, verified: true }],
        "/api/v3/user/orgs": isFirstPage ? [{ login: ACCOUNTS[login] }] : [],
        "/api/v3/user/teams": [],
      }),
    };
    const answer = answers[pathname];
    response.writeHead(answer ? 200 : 401, { "content-type": "application/json" }).end(JSON.stringify(answer ?? {}));
  });
}

module.exports = { provider };
