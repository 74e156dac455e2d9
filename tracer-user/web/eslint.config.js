import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["vendor/"] },
  js.configs.recommended,
  { files: ["*.js"], ignores: ["eslint.config.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["*.mjs"], languageOptions: { globals: globals.node } },
];
