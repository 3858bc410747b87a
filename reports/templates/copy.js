// The buttons that copy a finding's reproducer, replay command or bug report.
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

const copyable = {
  next: (_, button) => button.parentElement.nextElementSibling.textContent,
  reproducer: (finding) => finding.querySelector(".reproducer").textContent,
  replay: (finding) => finding.querySelector(".replay").textContent,
  bug(finding) {
    const title = [...finding.querySelector("summary").children].map((part) => part.textContent).join("  ");
    return [
      "### What happens",
      fenced(`${title}\n${factLines(finding)}`, "text"),
      "### To reproduce",
      fenced(copyable.reproducer(finding), "python"),
      "### Environment",
      fenced(factLines(document.getElementById("environment")), "text"),
    ].join("\n\n");
  },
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
  const copied = await copy(copyable[button.dataset.copy](button.closest(".finding"), button));
  button.textContent = copied ? "Copied" : "Could not copy";
  setTimeout(() => (button.textContent = label), 1500);
});
