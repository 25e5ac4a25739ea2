/** A row of a bar chart. A name is never cut: it wraps, and on a narrow screen the bar goes below it. */
const lane = (name, parts, figure) => element('.lane', element('.name', name), element('.track', parts), element('.figure', figure));
const segment = (share, shade, ...children) => coloured(element('', ...children), shade, { width: `${100 * share}%` });
const counted = (name, count) => [element('b', name), element('span.faint', ` ×\u00a0${number(count)}`)];
const legend = (parts, ...more) => element('.legend', parts.map((part) => swatch(...part)), ...more);

/** Each step is a bar of its phases. `rest` names what they leave of it. */
function phaseChart({ names, steps }, rest) {
  const parts = [...names.map((name, index) => [name, `c${index}`]), [rest, 'rest']];
  const stepLane = ({ name, count, mean_ms, phase_ms }) => {
    const inside = phase_ms.reduce((sum, ms) => sum + ms, 0);
    const segments = [...phase_ms, Math.max(0, mean_ms - inside)].map((ms, index) => {
      const [part, shade] = parts[index];
      const share = ms / (Math.max(mean_ms, inside) || 1);
      const caption = share > 0.12 && [element('span', percent(share)), element('span', part)];
      return Object.assign(segment(share, shade, caption), { title: `${part}: ${duration(ms)}, ${percent(share)}` });
    });
    return lane(counted(name, count), segments, duration(mean_ms));
  };
  return element('.card', legend(parts), withReadout(element('.lanes.phases', steps.map(stepLane)), 'Click a part for its time.'));
}

/** For values of a field that are no numbers. The slowest comes first. */
function groupChart(groups) {
  const longest = Math.max(...groups.map((group) => group.p99_ms)) || 1;
  const groupLane = ({ value, count, p50_ms, p99_ms }) => lane(counted(value, count),
    [segment(p50_ms / longest, 'c0'), segment((p99_ms - p50_ms) / longest, 'rest')],
    [duration(p50_ms), element('span.faint', ` · ${duration(p99_ms)}`)]);
  return element('', legend([['P50', 'c0'], ['P99', 'rest']]), element('.lanes.groups', groups.toSorted((a, b) => b.p50_ms - a.p50_ms).map(groupLane)));
}
