// A Vercel AI SDK agent that works on files and prints its typed answer. Its reasoning goes to stderr.
import { readFileSync, writeFileSync } from "node:fs";
import { anthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createMCPClient } from "@ai-sdk/mcp";
import { openai } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [model, mode, mcpUrl] = process.argv.slice(2);
const [provider, id] = model.split(":");
// Google's provider is the only one that reads its base URL from no variable.
const google = createGoogleGenerativeAI({ baseURL: process.env.GEMINI_API_BASE });
const mcp = mcpUrl && (await createMCPClient({ transport: { type: "http", url: mcpUrl } }));
const result = await (mode === "streamed" ? streamText : generateText)({
  model: { openai, anthropic, google }[provider](id),
  prompt: "Do what notes.md says.",
  stopWhen: stepCountIs(10),
  providerOptions: { openai: { store: false } },
  output: Output.object({
    schema: z.object({ summary: z.string(), market_cap: z.number().int(), run_id: z.number().int() }),
  }),
  tools: {
    ...(mcp && (await mcp.tools())),
    read_file: tool({
      description: "Reads a file.",
      inputSchema: z.object({ file_path: z.string() }),
      execute: ({ file_path }) => readFileSync(file_path, "utf8"),
    }),
    write_file: tool({
      description: "Writes a file.",
      inputSchema: z.object({ file_path: z.string(), content: z.string() }),
      execute: ({ file_path, content }) => writeFileSync(file_path, content) ?? "Written.",
    }),
  },
});
console.error((await result.steps).map((step) => step.reasoningText));
console.log(JSON.stringify(await result.output));
await mcp?.close();
