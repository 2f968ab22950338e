// A definition as the graph sees it. The editor gives half-written ones, so nothing is trusted.

export interface Link {
  to: string;
  label: string;
  kind: "next" | "choice" | "catch" | "needs";
}

export interface State {
  name: string;
  type: string;
  detail: string;
  comment: string;
  links: Link[];
  ends: boolean;
  branches: Machine[];
  holder: State | null;
  written: Fields;
}

export interface Machine {
  name: string;
  start: string;
  states: State[];
  needs: string[];
  when: string;
}

type Fields = Record<string, unknown>;

export const fields = (value: unknown): Fields =>
  value && typeof value === "object" && !Array.isArray(value) ? (value as Fields) : {};
const list = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const text = (value: unknown): string => (typeof value === "string" ? value : "");

export function readMachine(document: unknown, holder: State | null = null): Machine {
  const written = fields(document);
  const name = text(written.Name);
  const oneTask = holder && "Resource" in written && !("States" in written);
  const states = oneTask ? { [name]: { ...written, Type: "Task" } } : fields(written.States);
  return {
    name,
    start: oneTask ? name : text(written.StartAt),
    states: Object.entries(states).map(([key, state]) => readState(key, fields(state), holder)),
    needs: list(written.DependsOn).map(text),
    when: text(written.When).replaceAll("_", " "),
  };
}

export function everyState(machine: Machine): State[] {
  return machine.states.flatMap((state) => [state, ...state.branches.flatMap(everyState)]);
}

export const depthOf = (state: State): number => (state.holder ? depthOf(state.holder) + 1 : 0);

function readState(name: string, written: Fields, holder: State | null): State {
  const links: Link[] = [];
  const link = (to: unknown, label: string, kind: Link["kind"]) => {
    const twin = links.find((each) => each.to === to && each.kind === kind);
    if (twin) twin.label += `, or ${label}`;
    else if (typeof to === "string") links.push({ to, label, kind });
  };
  link(written.Next, "", "next");
  for (const rule of list(written.Choices).map(fields)) {
    link(rule.Next, text(rule.Comment) || condition(rule), "choice");
  }
  link(written.Default, "otherwise", "choice");
  for (const catcher of list(written.Catch).map(fields)) {
    const errors = list(catcher.ErrorEquals).map(text).join(", ");
    link(catcher.Next, errors === "States.ALL" ? "any error" : errors, "catch");
  }
  const type = text(written.Type);
  const state: State = {
    name,
    type,
    detail: detail(type, written),
    comment: text(written.Comment),
    links,
    ends: written.End === true,
    branches: [],
    holder,
    written,
  };
  const processor = written.ItemProcessor ?? written.Iterator;
  const inner = processor ? [processor] : list(written.Branches);
  state.branches = inner.map((branch) => readMachine(branch, state));
  return state;
}

function detail(type: string, written: Fields): string {
  if (type === "Task") {
    const aws = /^arn:[^:]*:(states:::(aws-sdk:)?|[^:]*:[^:]*:[^:]*:)/;
    return text(written.Resource).replace(aws, "") || type;
  }
  if (type === "Wait" && Number(written.Seconds)) return `Wait ${written.Seconds} s`;
  if (type === "Fail" && written.Error) return `Fail: ${text(written.Error)}`;
  if (type === "Parallel") {
    const count = list(written.Branches).length;
    return `Parallel, ${count.toLocaleString("en")} ${count === 1 ? "branch" : "branches"}`;
  }
  const config = fields(fields(written.ItemProcessor ?? written.Iterator).ProcessorConfig);
  return config.Mode === "DISTRIBUTED" ? "Distributed Map" : type;
}

const SIGNS: [RegExp, string][] = [
  [/GreaterThanEquals/, "≥"],
  [/LessThanEquals/, "≤"],
  [/GreaterThan/, ">"],
  [/LessThan/, "<"],
  [/Equals/, "="],
  [/Matches/, "matches"],
];

function condition(rule: Fields): string {
  if ("Condition" in rule) {
    return String(rule.Condition)
      .replace(/^\s*\{%|%\}\s*$/g, "")
      .replaceAll("$states.input.", "")
      .trim();
  }
  if (rule.Not) return `not (${condition(fields(rule.Not))})`;
  for (const word of ["And", "Or"]) {
    const parts = list(rule[word]).map((part) => condition(fields(part)));
    if (parts.length) return parts.join(` ${word.toLowerCase()} `);
  }
  const variable = text(rule.Variable).replace(/^\$\./, "");
  for (const [key, value] of Object.entries(rule)) {
    if (key.startsWith("Is")) {
      return `${variable} is ${value ? "" : "not "}${key.slice(2).toLowerCase()}`;
    }
    const sign = SIGNS.find(([pattern]) => pattern.test(key));
    if (sign) return `${variable} ${sign[1]} ${value}`;
  }
  return "";
}
