// Serves oidc-provider on loopback, and prints its issuer. The routes below /test/ are for provider.py.
// The first argument is the folder into which package.json was installed.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { json, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const installed = createRequire(`${process.argv[2]}/`);
const { Provider, errors } = await import(installed.resolve("oidc-provider"));
const jose = await import(installed.resolve("jose"));

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const ON_BEHALF_OF = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const TOKEN_TYPE = "urn:ietf:params:oauth:token-type:";
const SCOPES = ["notes:read", "notes:write"];
const DAY = 24 * 3600;
const DEFAULTS = {
  lifetime: 3600,
  resources: null,
  default_resource: null,
  fixed_audience: null,
  subject_audiences: ["sidegate"],
  refresh_tokens: "always",
  delay: 0,
  outage: null,
  lacks: [],
  opaque: false,
  tenants: {},
};
let settings = { ...DEFAULTS };
let requests = [];
const issued = [];
const grantsOfUsers = [];

const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
const header = { alg: "ES256", kid: "first" };

function resourceServer(resource) {
  if (settings.resources && !settings.resources.includes(resource)) throw new errors.InvalidTarget();
  return {
    audience: settings.fixed_audience ?? resource,
    scope: SCOPES.join(" "),
    accessTokenFormat: settings.opaque ? "opaque" : "jwt",
    jwt: { sign: { alg: header.alg } },
  };
}

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), ...header, use: "sig" }] },
  cookies: { keys: ["made-up-cookie-key"] },
  scopes: ["openid", "offline_access", ...SCOPES],
  responseTypes: ["code"],
  clientDefaults: { id_token_signed_response_alg: header.alg },
  pkce: { required: () => true },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, tenant: settings.tenants[accountId] }) }),
  claims: { openid: ["sub"], profile: ["tenant"] },
  issueRefreshToken: (_, client, code) =>
    client.grantTypeAllowed("refresh_token") &&
    (settings.refresh_tokens === "always" ||
      (settings.refresh_tokens === "offline_access" && code.scopes.has("offline_access"))),
  rotateRefreshToken: true,
  expiresWithSession: () => false,
  clientBasedCORS: () => false,
  renderError(ctx, out) {
    ctx.type = "text";
    ctx.body = `${out.error}: ${out.error_description}`;
  },
  ttl: {
    AccessToken: () => settings.lifetime,
    ClientCredentials: () => settings.lifetime,
    ...Object.fromEntries(["Grant", "IdToken", "Interaction", "RefreshToken", "Session"].map((each) => [each, DAY])),
  },
  features: {
    devInteractions: { enabled: false },
    rpInitiatedLogout: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true, allowedPolicy: (_, client, token) => token.clientId === client.clientId },
    resourceIndicators: {
      enabled: true,
      defaultResource: (_, __, granted) => granted ?? settings.default_resource ?? undefined,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => resourceServer(resource),
    },
  },
});

function required(params, ...names) {
  for (const name of names) {
    if (!params[name]) throw new errors.InvalidRequest(`missing required parameter '${name}'`);
  }
}

// Returns the user of a JWT, which must have been issued to the client that now exchanges it.
async function userOf(token, Refusal) {
  try {
    const options = { issuer, audience: settings.subject_audiences, requiredClaims: ["sub", "exp"] };
    return (await jose.jwtVerify(token, publicKey, options)).payload.sub;
  } catch (error) {
    throw new Refusal(`the user's token is not valid: ${error.code}`);
  }
}

async function answerWithToken(ctx, accountId, audience, scopes, members = {}) {
  const unknown = scopes.find((each) => !SCOPES.includes(each));
  if (unknown) throw new errors.InvalidScope("requested scope is not allowed", unknown);
  const scope = scopes.join(" ") || undefined;
  const token = new provider.AccessToken({ accountId, client: ctx.oidc.client, scope });
  token.resourceServer = new provider.ResourceServer(audience, resourceServer(audience));
  ctx.oidc.entity("AccessToken", token);
  ctx.body = { access_token: await token.save(), token_type: "Bearer", expires_in: token.expiration, scope, ...members };
}

// RFC 8693, section 2.
async function exchange(ctx) {
  const { params } = ctx.oidc;
  required(params, "subject_token", "subject_token_type");
  if (![`${TOKEN_TYPE}access_token`, `${TOKEN_TYPE}jwt`].includes(params.subject_token_type)) {
    throw new errors.InvalidRequest("unsupported subject_token_type");
  }
  if (![undefined, `${TOKEN_TYPE}access_token`].includes(params.requested_token_type)) {
    throw new errors.InvalidRequest("unsupported requested_token_type");
  }
  if (params.actor_token || params.actor_token_type) throw new errors.InvalidRequest("actor tokens are not supported");
  if (params.resource && !URL.canParse(params.resource)) throw new errors.InvalidTarget("resource must be an absolute URI");
  const audience = params.audience ?? params.resource;
  if (!audience) throw new errors.InvalidTarget("name an audience or a resource");
  const user = await userOf(params.subject_token, errors.InvalidRequest);
  const scopes = params.scope?.split(" ") ?? [];
  await answerWithToken(ctx, user, audience, scopes, { issued_token_type: `${TOKEN_TYPE}access_token` });
}

// Entra's v2.0 endpoint takes no `resource`. Each scope begins with the API's identifier, as in api://crm/.default.
async function onBehalfOf(ctx) {
  const { params } = ctx.oidc;
  required(params, "assertion", "scope", "requested_token_use");
  if (params.requested_token_use !== "on_behalf_of") throw new errors.InvalidRequest("unsupported requested_token_use");
  if (params.resource) throw new errors.InvalidRequest("AADSTS901002: The 'resource' request parameter is not supported.");
  const named = params.scope.split(" ").filter((each) => !["openid", "profile", "offline_access"].includes(each));
  const parts = named.map((each) => /^(.*[^/])\/([^/]+)$/.exec(each));
  if (parts.includes(null) || new Set(parts.map((each) => each[1])).size !== 1) {
    throw new errors.InvalidScope("AADSTS70011: The scopes must name exactly one resource.");
  }
  const scopes = parts.map((each) => each[2]);
  const user = await userOf(params.assertion, errors.InvalidGrant);
  await answerWithToken(ctx, user, parts[0][1], scopes.join() === ".default" ? SCOPES : scopes);
}

provider.registerGrantType(EXCHANGE, exchange, [
  ...["subject_token", "subject_token_type", "actor_token", "actor_token_type", "requested_token_type"],
  ...["audience", "resource", "scope"],
]);
provider.registerGrantType(ON_BEHALF_OF, onBehalfOf, ["assertion", "requested_token_use", "scope", "resource"]);

const PAGES = {
  login: '<label>User <input name="user"></label> <button>Sign in</button>',
  consent: '<button name="answer" value="allow">Allow</button> <button name="answer" value="deny">Deny</button>',
};

async function resultOf({ prompt, params, session, grantId }, form) {
  if (prompt.name === "login") return { login: { accountId: form.get("user") } };
  if (form.get("answer") !== "allow") return { error: "access_denied", error_description: "The user said no." };
  const { accountId } = session;
  const grant = grantId ? await provider.Grant.find(grantId) : new provider.Grant({ accountId, clientId: params.client_id });
  if (prompt.details.missingOIDCScope) grant.addOIDCScope(prompt.details.missingOIDCScope.join(" "));
  for (const [resource, scopes] of Object.entries(prompt.details.missingResourceScopes ?? {})) {
    grant.addResourceScope(resource, scopes.join(" "));
  }
  const id = await grant.save();
  grantsOfUsers.push([accountId, id]);
  return { consent: { grantId: id } };
}

async function interact(ctx) {
  const details = await provider.interactionDetails(ctx.req, ctx.res);
  if (ctx.method === "GET") {
    ctx.type = "html";
    ctx.body = `<!doctype html><meta charset="utf-8"><title>${details.prompt.name}</title>
      <link rel="icon" href="data:,"><form method="post">${PAGES[details.prompt.name]}</form>`;
    return;
  }
  const result = await resultOf(details, new URLSearchParams(await text(ctx.req)));
  ctx.status = 303;
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
}

const CONTROLS = {
  configure(changes) {
    const unknown = Object.keys(changes).find((each) => !(each in DEFAULTS));
    if (unknown) throw new Error(`there is no setting ${unknown}`);
    Object.assign(settings, changes);
  },
  reset() {
    [settings, requests] = [{ ...DEFAULTS }, []];
  },
  requests: () => requests,
  issued: () => issued,
  async client(metadata) {
    await provider.Client.validate(metadata);
    await provider.Client.adapter.upsert(metadata.client_id, metadata);
  },
  async jwt(claims) {
    const token = await new jose.SignJWT({ iss: issuer, jti: randomUUID(), ...claims }).setProtectedHeader(header).sign(privateKey);
    issued.push(token);
    return token;
  },
  async withdraw({ user }) {
    for (const [, id] of grantsOfUsers.filter(([each]) => each === user)) {
      await provider.RefreshToken.revokeByGrantId(id);
      await provider.Grant.adapter.destroy(id);
    }
  },
};

function record(ctx) {
  const { route, params, body, client, entities } = ctx.oidc ?? {};
  const answer = ctx.body ?? {};
  issued.push(...["access_token", "refresh_token", "id_token"].map((each) => answer[each]).filter(Boolean));
  requests.push({
    endpoint: route ?? ctx.path.slice(1),
    status: ctx.status,
    error: answer.error ?? null,
    client: client?.clientId ?? null,
    user: (entities?.AccessToken ?? entities?.RefreshToken)?.accountId ?? null,
    params: { ...(body ?? (params ? ctx.query : {})) },
  });
}

// Makes the server one without the features that `lacks` names by their members in its metadata.
function withoutWhatItLacks(ctx) {
  if (ctx.oidc?.route === "discovery") for (const member of settings.lacks) delete ctx.body[member];
  if (settings.lacks.includes("authorization_response_iss_parameter_supported") && ctx.response.has("Location")) {
    ctx.set("Location", ctx.response.get("Location").replace(/&iss=[^&]*/, ""));
  }
}

provider.use(async (ctx, next) => {
  if (ctx.path.startsWith("/test/")) {
    ctx.body = { result: (await CONTROLS[ctx.path.slice("/test/".length)](await json(ctx.req))) ?? null };
  } else if (ctx.path.startsWith("/interaction/")) {
    await interact(ctx);
  } else {
    const isToken = ctx.path === "/token";
    if (isToken && settings.outage) [ctx.status, ctx.body] = [settings.outage, { error: "temporarily_unavailable" }];
    else await next();
    withoutWhatItLacks(ctx);
    record(ctx);
    if (isToken && settings.delay) await sleep(settings.delay * 1000);
  }
});
provider.on("server_error", (_, error) => console.error(error));

server.on("request", provider.callback());
// The server ends with the test process, even if that is killed.
process.stdin.on("end", () => process.exit()).resume();
console.log(issuer);
