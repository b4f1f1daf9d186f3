"use strict";

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => document.documentElement.classList.toggle("dark-mode", dark.matches);
dark.onchange();

// Swagger UI draws its fields with no names for a screen reader, and boxes that no key can scroll.
new MutationObserver(() => {
  for (const field of document.querySelectorAll(":is(textarea, select, input):not([aria-label])")) {
    field.ariaLabel = field.closest("[data-param-name]")?.dataset.paramName ?? (field.matches("textarea") ? "Request body" : null);
  }
  for (const box of document.querySelectorAll("pre.microlight:not([tabindex])")) box.tabIndex = 0;
}).observe(document.body, { childList: true, subtree: true });

SwaggerUIBundle({
  url: "docs/openapi.json",
  dom_id: "#reference",
  tryItOutEnabled: true,
  displayRequestDuration: true,
  defaultModelsExpandDepth: 0,
  syntaxHighlight: false, // its colours are too faint
  validatorUrl: null, // the badge would send this server's address to swagger.io
});
