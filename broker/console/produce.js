// The form that writes one record.

import { call, topicPath } from "./api.js";
import { h } from "./dom.js";
import { dialog, field, numberIn, pairsIn, select, toast } from "./forms.js";

/** @param {string} topic @param {() => void} done */
export function produce(topic, done) {
  const key = h("input", { placeholder: "None", spellcheck: "false" });
  const value = h("textarea", { rows: 6, spellcheck: "false", autofocus: true });
  const encoding = select({ value: "Text", value_base64: "Base64", none: "Null (a tombstone)" });
  encoding.addEventListener("change", () => (value.disabled = encoding.value === "none"));
  const partition = h("input", { type: "number", min: 0, placeholder: "By key, or any" });
  const headers = h("textarea", { rows: 2, spellcheck: "false" });
  const fields = [
    field("Key", key),
    field("Value", value),
    h("div", { class: "row" }, field("Encoding", encoding), field("Partition", partition)),
    field("Headers", headers, "One name=value on each line."),
  ];
  async function submit() {
    const body = {
      key: key.value || null,
      ...(value.disabled ? { value: null } : { [encoding.value]: value.value }),
      partition: numberIn(partition),
      headers: pairsIn(headers).map(([key, value]) => ({ key, value })),
    };
    /** @type {{ partition: number, offset: number }} */
    const written = await call(`${topicPath(topic)}/records`, { method: "POST", body });
    toast(`Written to partition ${written.partition} at offset ${written.offset}`);
    done();
  }
  dialog("Produce a record", { action: "Produce", fields, submit });
}
