import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../hooks";
import { ErrorNote } from "./layout";

/**
 * A modal form, open for as long as it is rendered. It closes once `onSubmit`, which gets the
 * fields by name, has succeeded, and otherwise shows why not.
 */
export function Dialog(props: {
  title: string;
  onClose: () => void;
  onSubmit?: (fields: Record<string, string>) => unknown;
  action?: string;
  danger?: boolean;
  children?: ComponentChildren;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  const { busy, error, run } = useAction();
  useLayoutEffect(() => dialog.current!.showModal(), []);
  const close = () => dialog.current?.close();
  function submit(event: Event) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target as HTMLFormElement));
    run(async () => {
      await props.onSubmit?.(fields as Record<string, string>);
      close();
    });
  }
  return (
    <dialog ref={dialog} onClose={props.onClose} aria-label={props.title}>
      <form class="stack" onSubmit={submit}>
        <h2>{props.title}</h2>
        {props.children}
        <ErrorNote error={error} />
        <div class="row end">
          <button type="button" onClick={close}>
            {props.onSubmit ? "Cancel" : "Close"}
          </button>
          {props.onSubmit && (
            <button class={props.danger ? "danger" : "primary"} disabled={busy}>
              {props.action ?? "Save"}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

/** A button, and the dialog that it opens. */
export function Opens(props: {
  label: ComponentChildren;
  class?: string;
  children: (close: () => void) => ComponentChildren;
}) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button type="button" class={props.class ?? "small"} onClick={() => setOpen(true)}>
        {props.label}
      </button>
      {open && props.children(() => setOpen(false))}
    </>
  );
}

export const Field = (props: {
  label: string;
  hint?: ComponentChildren;
  children: ComponentChildren;
}) => (
  <div class="field">
    <label>
      <span>{props.label}</span>
      {props.children}
    </label>
    {props.hint && <small class="muted">{props.hint}</small>}
  </div>
);
