// The page's half of the actions on elements. The answer is `{wait: why}` while the action cannot be done yet.
(action, selector, value) => {
  const visible = (el) => el.checkVisibility({ visibilityProperty: true }) && el.getClientRects().length > 0;
  const words = (el) => (el.innerText ?? el.textContent ?? "").trim();
  const find = () => {
    if (/^(xpath=|\(?\/\/)/.test(selector)) {
      const found = document.evaluate(selector.replace(/^xpath=/, ""), document, null, 7);
      return Array.from({ length: found.snapshotLength }, (_, index) => found.snapshotItem(index));
    }
    if (!selector.startsWith("text=")) return [...document.querySelectorAll(selector.replace(/^css=/, ""))];
    const wanted = selector.slice(5).replace(/^(["'])(.*)\1$/, "$2").toLowerCase();
    const label = (el) => (words(el) || String(el.value ?? "")).toLowerCase();
    const has = (el) => visible(el) && label(el).includes(wanted);
    const innermost = [...document.querySelectorAll("body, body *")].filter((el) => has(el) && ![...el.children].some(has));
    return innermost.sort((a, b) => label(a).length - label(b).length);
  };
  const all = find();
  if (action === "count") return all.length;
  if (action === "visible") return all.some(visible);
  if (action === "wait_for") {
    const [shown, there] = [all.some(visible), all.length > 0];
    return { visible: shown, hidden: !shown, attached: there, detached: !there }[value] || { wait: `is not ${value}` };
  }
  if (!all.length) return { wait: "matches nothing" };
  if (action === "text") return all.map(words).join("\n");
  if (action === "html") return all[0].outerHTML;
  if (action === "attribute") return all[0].getAttribute(value);
  if (action === "value") return all[0].value ?? words(all[0]);

  const shown = all.find(visible) ?? all[0];
  const el = shown.control ?? shown;
  const changed = () => ["input", "change"].forEach((type) => el.dispatchEvent(new Event(type, { bubbles: true })));
  if (el.matches(":disabled") && !["hover", "screenshot"].includes(action)) return { wait: "is disabled" };
  if (action === "check" || action === "uncheck") {
    const checked = () => el.checked ?? el.ariaChecked === "true";
    if (!el.matches("[type=checkbox], [type=radio], [aria-checked]")) throw "that is no checkbox or radio button";
    if (checked() !== (action === "check")) el.click();
    if (checked() !== (action === "check")) throw `a click does not ${action} it`;
    return true;
  }
  if (action === "select") {
    const options = [...(el.options ?? [])];
    const option = options.find((it) => it.value === value) ?? options.find((it) => it.label === value);
    if (!option) return { wait: `has no such option, only: ${options.map((it) => it.value).join(", ")}` };
    option.selected = true;
    return changed(), true;
  }
  if (!visible(shown)) return { wait: "is not visible" };
  shown.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  if (action === "fill") {
    if (!el.isContentEditable && (el.readOnly ?? true)) throw "that cannot be filled";
    el.focus();
    // The prototype's setter, because React watches the element's own.
    if (el.isContentEditable) el.textContent = value;
    else Reflect.set(Object.getPrototypeOf(el), "value", value, el);
    return changed(), true;
  }
  if (action === "type" || action === "press") {
    if (document.activeElement === el) return true;
    el.focus();
    if (action === "type") getSelection().modify("move", "forward", "documentboundary");
    return true;
  }
  const { x, y, width, height } = action === "screenshot" ? shown.getBoundingClientRect() : shown.getClientRects()[0];
  if (action === "screenshot") return { x: x + scrollX, y: y + scrollY, width, height, scale: 1 };
  const point = { x: x + width / 2, y: y + height / 2 };
  const top = document.elementFromPoint(point.x, point.y);
  return shown.contains(top) || top?.control === el ? point : { wait: `is covered by <${top?.localName}>` };
}
