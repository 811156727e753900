// CommonJS, because `require` follows NODE_PATH to the packages that .ci/run keeps outside the checkout.
const js = require("@eslint/js");
const globals = require("globals");

const PARSES_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment"];

module.exports = [
  { ignores: ["target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["crates/jobs/ui/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...PARSES_MARKUP.map((property) => ({ property, message: "Users' text must stay text: describe elements with `h`." })),
      ],
    },
  },
];
