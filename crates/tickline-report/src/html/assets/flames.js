const FLAME_ROW_PX = 20;

/** Callers are above their calls. With `marksExcess`, a call is the redder the more of it the other graph lacks. */
function flameGraph({ samples, calls }, marksExcess) {
  const describe = (call) => `${call.name}${call.location && ` (${call.location})`}: ${number(call.samples)} of ${number(samples)} samples, `
    + `${percent(call.samples / samples)} here and ${percent(call.other_share)} in the other graph`;
  const hint = faint('Click a call to zoom in, and one above it to zoom out.');
  const boxes = calls.map((call) => {
    const excess = marksExcess ? Math.max(0, 1 - call.other_share / (call.samples / samples)) : 0;
    const line = call.location.match(/:\d+$/)?.[0] ?? '';
    const box = Object.assign(element('button', call.name, element('small', line)), { title: describe(call) });
    box.style.top = `${call.depth * FLAME_ROW_PX}px`;
    box.style.background = `color-mix(in srgb, var(--${excess > 0.5 ? 'bad' : 'c0'}) ${Math.round(22 + 30 * excess)}%, var(--card))`;
    box.onclick = () => {
      zoom(call.depth === 0 ? { start: 0, samples } : call);
      hint.textContent = describe(call);
    };
    return box;
  });
  const zoom = (shown) => calls.forEach((call, index) => {
    const [from, to] = [call.start, call.start + call.samples].map((at) => Math.min(1, Math.max(0, (at - shown.start) / shown.samples)));
    Object.assign(boxes[index].style, { left: `${100 * from}%`, width: `${100 * (to - from)}%`, display: to > from ? '' : 'none' });
  });
  zoom({ start: 0, samples });
  const graph = element('.flames', boxes);
  graph.style.height = `${(Math.max(-1, ...calls.map((call) => call.depth)) + 1) * FLAME_ROW_PX}px`;
  return element('', element('.flame-scroll', graph), hint);
}
