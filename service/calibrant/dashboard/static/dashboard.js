"use strict";

for (const form of document.querySelectorAll("form.filters")) {
  // Blank fields stay out of the address, which people paste to each other.
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
}

// Going back may restore a page as it was left, with controls that were changed for the next one.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.forms) form.reset();
});
