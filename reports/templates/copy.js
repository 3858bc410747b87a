// The buttons that copy a block of code, or a finding's bug report.
"use strict";

function fenced(text, language) {
  // A fence longer than any run of backticks inside keeps a message from becoming Markdown.
  let fence = "```";
  while (text.includes(fence)) fence += "`";
  return `${fence}${language}\n${text.trimEnd()}\n${fence}`;
}

function factLines(scope) {
  return [...scope.querySelectorAll("dt")]
    .map((label) => `${label.textContent.padEnd(11)} ${label.nextElementSibling.textContent}`)
    .join("\n");
}

const prose = (text) => text.replace(/\s+/g, " ").replace(/[\\`*_[\]<>|&~$@#]/g, "\\$&");

function bugReport(body) {
  const script = body.querySelector(".reproducer pre")?.textContent;
  return [
    `## ${prose(body.dataset.title)}`,
    prose(body.querySelector(".prose dd").textContent),
    "### To reproduce",
    "The script exits 1 while the problem is there, and 0 once it is gone.",
    script ? fenced(script, "python") : "(Attach the script: it is too long to paste.)",
    "### Actual and expected",
    fenced(factLines(body), "text"),
    "### Environment",
    fenced(factLines(document.getElementById("environment")), "text"),
  ].join("\n\n");
}

const copyable = {
  next: (button) => button.parentElement.nextElementSibling.textContent,
  bug: (button) => bugReport(button.closest(".body")),
};

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain http, and file:// in some browsers, has no clipboard API.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return copied;
  }
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const label = (button.dataset.label ??= button.textContent);
  const copied = await copy(copyable[button.dataset.copy](button));
  button.textContent = copied ? "Copied" : "Could not copy";
  setTimeout(() => (button.textContent = label), 1500);
});
