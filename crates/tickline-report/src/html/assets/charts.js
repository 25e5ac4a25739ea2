const colour = (name, alpha = '') => () => getComputedStyle(document.body).getPropertyValue(`--${name}`) + alpha;
const AXIS = { stroke: colour('faint'), grid: { stroke: colour('line'), width: 1 }, ticks: { show: false }, font: '11px system-ui, sans-serif' };
const axis = (format, more) => ({ ...AXIS, values: (_, ticks) => ticks.map((tick) => (tick == null ? '' : format(tick))), ...more });
const tick = (value) => (Math.abs(value) >= 1e6 ? value.toExponential(1) : String(+value.toPrecision(6)));
const msTick = (ms) => (ms >= 1000 ? `${tick(ms / 1000)} s` : ms >= 1 || ms === 0 ? `${tick(ms)} ms` : `${tick(ms * 1000)} µs`);
const FROM_ZERO = { range: (_, low, high) => [Math.min(0, low * 1.05), high > 0 ? high * 1.05 : 1] };

/** A chart that is drawn once it has a width, and follows that and the colour scheme. */
function chart(height, options, data) {
  const holder = element('.chart');
  let plot;
  new ResizeObserver(() => requestAnimationFrame(() => {
    const size = { width: holder.clientWidth, height };
    if (!plot) plot = new uPlot({ ...size, padding: [8, 24, 0, 0], ...options }, data, holder);
    else if (plot.width !== size.width) plot.setSize(size);
  })).observe(holder);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => plot?.redraw(false, true));
  return holder;
}

/** Charts over the run zoom together, and share their cursor. */
function overTheRun(seconds, format, series, data) {
  const isWhole = (plot, low, high) => low === plot.data[0][0] && high === plot.data[0].at(-1);
  return chart(190, {
    cursor: { sync: { key: 'run' }, y: false },
    scales: { x: { time: false, range: (plot, low, high) => (isWhole(plot, low, high) || plot.data[0].length < 2 ? [0, seconds] : [low, high]) }, y: FROM_ZERO },
    axes: [axis((at) => `${tick(at)} s`, { size: 28, space: 70 }), axis(format, { size: 52 })],
    series: [{ label: 'at', value: (_, at) => (at == null ? '–' : `${at.toFixed(3)} s`) }, ...series],
  }, data);
}

function stepChart({ seconds, max_ms, mean_ms, steps }, runSeconds) {
  const longest = (_, ms, __, index) => (ms != null && steps[index] ? `${duration(ms)}, step ${steps[index]}` : duration(ms));
  return overTheRun(runSeconds, msTick, [
    { label: 'longest', stroke: colour('c1'), paths: () => null, points: { show: true, size: 4, fill: colour('c1') }, value: longest },
    { label: 'mean', stroke: colour('c0'), width: 1.25, points: { show: false }, value: (_, ms) => duration(ms) },
  ], [seconds, max_ms, mean_ms]);
}

/** A counter holds its value until the next sample. */
function counterChart(curves, runSeconds) {
  const times = [...new Set([...curves.flatMap((curve) => curve.seconds), runSeconds])].sort((a, b) => a - b);
  // Samples of one microsecond each keep a point, so that a peak between them stays.
  const cursors = curves.map(() => 0);
  const data = [[], ...curves.map(() => [])];
  for (const time of times) {
    const isDue = (curve, index) => curve.seconds[cursors[index]] <= time;
    do {
      data[0].push(time);
      curves.forEach((curve, index) => data[index + 1].push(curve.values[(cursors[index] += isDue(curve, index)) - 1] ?? null));
    } while (curves.some(isDue));
  }
  return overTheRun(runSeconds, tick, curves.map(({ name, values }, index) => ({
    label: name, stroke: colour(`c${index}`), fill: curves.length === 1 ? colour('c0', '22') : null, width: 1.25,
    paths: uPlot.paths.stepped({ align: 1 }), points: { show: values.length === 1 }, value: (_, value) => number(value),
  })), data);
}

/** Round numbers for a logarithmic axis, as many as fit. */
function logTicks(_, __, low, high) {
  const powers = Array.from({ length: 18 }, (_, index) => 10 ** (index - 6));
  const within = (factors) => powers.flatMap((power) => factors.map((factor) => factor * power)).filter((at) => at >= low && at <= high);
  const fitting = [[1, 1.5, 2, 3, 4, 6, 8], [1, 2, 5], [1, 3], [1]].map(within).find((ticks) => ticks.length <= 5);
  return fitting?.length > 1 ? fitting : [low, Math.sqrt(low * high), high].map((at) => +at.toPrecision(3));
}

function histogramChart({ edges_ms, counts }) {
  const range = (_, ms, __, index) => (edges_ms[index + 1] && ms != null ? `${duration(ms)} to ${duration(edges_ms[index + 1])}` : '–');
  return chart(150, {
    cursor: { drag: { x: false }, y: false, points: { show: false } },
    scales: { x: { time: false, distr: 3, range: [edges_ms[0], edges_ms.at(-1)] }, y: FROM_ZERO },
    axes: [axis(msTick, { size: 28, splits: logTicks, filter: (_, ticks) => ticks }), axis((count) => (Number.isInteger(count) ? tick(count) : ''), { size: 42 })],
    series: [{ label: 'time', value: range }, {
      label: 'count', stroke: colour('c0'), fill: colour('c0', '88'), width: 1, points: { show: false },
      paths: uPlot.paths.stepped({ align: 1 }), value: (_, count) => number(count),
    }],
  }, [edges_ms, [...counts, 0]]);
}

function scalingChart(groups, field) {
  const line = (label, shade) => ({ label, stroke: colour(shade), width: 1.5, points: { show: true }, value: (_, ms) => duration(ms) });
  return chart(170, {
    cursor: { drag: { x: false }, y: false },
    scales: { x: { time: false }, y: FROM_ZERO },
    axes: [axis(tick, { size: 28 }), axis(msTick, { size: 62 })],
    series: [{ label: field, value: (_, __, ___, index) => groups[index]?.value ?? '–' }, line('P50', 'c0'), line('P90', 'c1')],
  }, ['mean_value', 'p50_ms', 'p90_ms'].map((key) => groups.map((group) => group[key])));
}

function phaseChart({ names, steps }, rest) {
  const parts = [...names.map((name, index) => [name, `c${index}`]), [rest, 'rest']];
  const lane = ({ name, count, mean_ms, phase_ms }) => {
    const inside = phase_ms.reduce((sum, ms) => sum + ms, 0);
    const segments = [...phase_ms, Math.max(0, mean_ms - inside)].map((ms, index) => {
      const [part, shade] = parts[index];
      const share = ms / (Math.max(mean_ms, inside) || 1);
      const segment = coloured(element('', share > 0.12 && `${part} ${percent(share)}`), shade, { width: `${100 * share}%` });
      return Object.assign(segment, { title: `${part}: ${duration(ms)}, ${percent(share)}` });
    });
    return element('.lane', element('', element('b', name), element('span.faint', ` × ${number(count)}`)), element('.track', segments), element('', duration(mean_ms)));
  };
  return element('.card.phases', element('.legend', parts.map((part) => swatch(...part))), steps.map(lane));
}

function waterfallChart(requests) {
  const parts = [['queued', 'rest'], ['to the first token', 'c1'], ['decoding', 'c0']];
  const lanes = element('.waterfall');
  const order = element('select', element('option', 'in order of arrival'), element('option', 'slowest first'));
  const startsOf = (isAligned) => (request) => (isAligned ? 0 : 1000 * request.arrival_s);
  const extent = (start) => [Math.min(...requests.map(start)), Math.max(...requests.map((it) => start(it) + it.e2el_ms))];
  const draw = () => {
    const isAligned = order.selectedIndex === 1;
    const start = startsOf(isAligned);
    const [first, last] = extent(start);
    const width = (ms) => `${(100 * ms) / (last - first || 1)}%`;
    const lane = (request) => {
      const { id, queue_ms, ttft_ms, e2el_ms, prompt_tokens, output_tokens } = request;
      const firstToken = ttft_ms ?? e2el_ms;
      const queued = Math.min(queue_ms ?? 0, firstToken);
      const segments = [queued, firstToken - queued, e2el_ms - firstToken].map((ms, index) => coloured(element(''), parts[index][1], { width: width(ms) }));
      segments[0].style.marginLeft = width(start(request) - first);
      const title = `${id}\nqueued ${duration(queue_ms)}, TTFT ${duration(ttft_ms)}\n${prompt_tokens} tokens in, ${output_tokens} out`;
      return Object.assign(element('.lane', element('', id), element('.track', segments), element('.faint', duration(e2el_ms))), { title });
    };
    const marks = [0, 0.25, 0.5, 0.75, 1].map((share) => element('span', duration(first + share * (last - first))));
    const sorted = isAligned ? [...requests].sort((a, b) => b.e2el_ms - a.e2el_ms) : requests;
    lanes.replaceChildren(element('.lane.ruler', element('', 'request'), element('', marks), element('', 'end to end')), ...sorted.map(lane));
  };
  // On the scale of a long run, every request would be a dot.
  const [first, last] = extent(startsOf(false));
  order.selectedIndex = extent(startsOf(true))[1] < 0.02 * (last - first) ? 1 : 0;
  Object.assign(order, { onchange: draw, ariaLabel: 'Order of the requests' });
  draw();
  return element('.card', element('.legend', parts.map((part) => swatch(...part)), order), lanes);
}
