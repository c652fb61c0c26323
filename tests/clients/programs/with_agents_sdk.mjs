// An OpenAI Agents SDK agent that works on files and prints its typed answer.
import { readFileSync, writeFileSync } from "node:fs";
import { Agent, addTraceProcessor, run, tool } from "@openai/agents";
import { z } from "zod";

const [model, mode] = process.argv.slice(2);
// It is told of every trace that the default processor posts to OpenAI.
const ignore = async () => {};
addTraceProcessor({
  onTraceStart: async () => console.error("Export trace"),
  ...Object.fromEntries(["onTraceEnd", "onSpanStart", "onSpanEnd", "shutdown", "forceFlush"].map((name) => [name, ignore])),
});
const agent = new Agent({
  name: "Analyst",
  model,
  outputType: z.object({ summary: z.string(), market_cap: z.number().int(), run_id: z.number().int() }),
  tools: [
    tool({
      name: "read_file",
      description: "Reads a file.",
      parameters: z.object({ file_path: z.string() }),
      execute: ({ file_path }) => readFileSync(file_path, "utf8"),
    }),
    tool({
      name: "write_file",
      description: "Writes a file.",
      parameters: z.object({ file_path: z.string(), content: z.string() }),
      execute: ({ file_path, content }) => writeFileSync(file_path, content) ?? "Written.",
    }),
  ],
});
const result = await run(agent, "Do what notes.md says.", { stream: mode === "streamed" });
await result.completed;
// It exits without waiting for the default processor, which retries for a long time when it has no network.
process.stdout.write(`${JSON.stringify(result.finalOutput)}\n`, () => process.exit(0));
