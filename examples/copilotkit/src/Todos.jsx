import { useAgent, useFrontendTool, useInterrupt } from "@copilotkit/react-core/v2";
import { useState } from "react";
import { z } from "zod";

export function Todos() {
  // Shared state: the server's tools change it, and the user's ticks go up with the next run.
  const { agent } = useAgent();
  const todos = agent.state?.todos ?? [];
  const toggle = (item) =>
    agent.setState({
      ...agent.state,
      todos: todos.map((todo) => (todo === item ? { ...todo, done: !todo.done } : todo)),
    });

  // A frontend tool: the model calls it, and it runs here.
  const [color, setColor] = useState();
  useFrontendTool({
    name: "set_color",
    description: "Change the background color of the to-do list.",
    parameters: z.object({ color: z.string().describe("A CSS color") }),
    handler: async ({ color }) => {
      setColor(color);
      return `The list is now ${color}.`;
    },
  });

  // An approval: the server runs the tool only once the user allows it.
  useInterrupt({
    render: ({ interrupts, resolve }) =>
      interrupts.map(({ id, message, metadata }) => (
        <div key={id} className="approval" role="group" aria-label="Approval">
          <span>
            {message} <code>{metadata?.arguments}</code>
          </span>
          <button onClick={() => resolve({ approved: true }, id)}>Allow</button>
          <button onClick={() => resolve({ approved: false }, id)}>Deny</button>
        </div>
      )),
  });

  return (
    <aside aria-label="To do" style={{ backgroundColor: color }}>
      <h2>To do</h2>
      {todos.length === 0 && <p>Ask the assistant to add something.</p>}
      {todos.map((todo, index) => (
        <label key={index}>
          <input type="checkbox" checked={todo.done} onChange={() => toggle(todo)} /> {todo.title}
        </label>
      ))}
    </aside>
  );
}
