import { remove } from "../../api";
import { Dialog, Opens } from "../../components";

export const Remove = (props: {
  verb: string;
  name: string;
  address: string;
  effect: string;
  onDone: () => void;
}) => (
  <Opens label={props.verb} class="small quiet">
    {(close) => (
      <Dialog
        title={`${props.verb} ${props.name}?`}
        action={props.verb}
        danger
        onSubmit={() => remove(props.address).then(props.onDone)}
        onClose={close}
      >
        <p>{props.effect}</p>
      </Dialog>
    )}
  </Opens>
);
