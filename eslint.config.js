import js from "@eslint/js";
import globals from "globals";

// Names come from users, so they only ever enter a page as text.
const AS_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Use textContent." }));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-restricted-properties": ["error", ...AS_MARKUP],
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
    },
  },
];
