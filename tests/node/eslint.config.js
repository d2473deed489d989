import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { ignores: ["broker/console/**"], languageOptions: { globals: globals.node } },
  { files: ["**/console/*.js"], languageOptions: { globals: globals.browser } },
];
