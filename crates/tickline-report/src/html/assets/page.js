const data = JSON.parse(document.getElementById('data').textContent);
const { report, scaling, processes } = data.tables;
const { serving } = report;
const LATENCIES = { ttft_ms: 'Time to first token', tpot_ms: 'Time per output token', itl_ms: 'Inter-token latency', e2el_ms: 'End to end', queue_ms: 'Time in the queue' };
const MAX_SCALING_CHARTS = 6;
const MAX_EXPOSED_BARS = 64;

const grid = (kind, cards) => cards.length > 0 && element(`.grid${kind}`, cards);

function findings() {
  const quoted = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element('code', part) : part));
  const finding = ({ text, evidence, command, ms, unexplained_ms }) => element('.card.finding', element('h3', quoted(text)),
    element('ul', [...evidence, `Of the ${number(ms)} ms, ${unexplained_ms < 0.005 ? 'none' : `${number(unexplained_ms)} ms`} is unexplained.`].map((line) => element('li', quoted(line)))),
    element('code.command', command));
  return data.findings.length ? data.findings.map(finding) : element('.card.finding.healthy', element('h3', 'Nothing stands out.'));
}

function tiles() {
  const tile = (title, value, unit, remark) => element('.card', faint(title), element('b', value, element('small', ` ${unit}`)), faint(remark));
  const time = (title, p50, p99) => tile(`${title}, P50`, ...duration(p50).split(' '), `P99 ${duration(p99)}`);
  const latency = (title, key) => serving[`max_${key}`] > 0 && time(title, serving[`median_${key}`], serving[`p99_${key}`]);
  const apart = serving && serving.failed + serving.cancelled + serving.partly_seen + serving.in_warmup;
  const served = serving ? [
    tile('Requests', number(serving.completed), 'completed', apart ? `${number(apart)} more are in no figure` : `${number(serving.request_throughput)} a second`),
    tile('Output', number(serving.seen_output_throughput), 'tokens/s', serving.request_goodput == null ? 'of all requests' : `goodput ${number(serving.request_goodput)} requests/s`),
    latency('TTFT', 'ttft_ms'), latency('TPOT', 'tpot_ms'), latency('End to end', 'e2el_ms'),
  ] : report.spans.filter((row) => row.is_step && row.count).slice(0, 4).map((row) => time(row.name, row.p50_ms, row.p99_ms));
  const bubbles = report.bubbles.slice(-1).map((row) =>
    tile(`Bubble${row.on_device ? ' on the device' : ''}, P50`, ...duration(row.p50_ms).split(' '), `${percent(row.typical_share)} of a cycle`));
  return grid('.tiles', [...served, ...bubbles].filter(Boolean));
}

function flames() {
  const [slow, typical] = data.flames ?? [];
  return slow && grid('', [
    card('Slow steps', `${number(slow.samples)} samples. Red marks what typical steps seldom do.`, flameGraph(slow, true)),
    card('Typical steps', `${number(typical.samples)} samples.`, typical.samples > 0 && flameGraph(typical, false)),
  ]);
}

function latencies() {
  const figures = (key) => [['P50', 'median'], ['P90', 'p90'], ['P99', 'p99']].map(([title, prefix]) => `${title} ${duration(serving[`${prefix}_${key}`])}`).join(' · ');
  const charts = data.histograms.map((histogram) =>
    Object.assign(card(LATENCIES[histogram.key], figures(histogram.key), histogramChart(histogram)), { title: serving.meanings[histogram.key] }));
  return [grid('.thirds', charts), serving?.itl_and_tpot.length > 0 && card('Why ITL and TPOT differ', serving.itl_and_tpot.join(' '))];
}

function counters() {
  const inGroup = (group) => data.counters.curves.filter((curve) => curve.group === group);
  const charts = [['KV cache', inGroup('kv_cache')], ['Queues', inGroup('queues')], ['Waits for the CPU', inGroup('cpu_waits')],
    ...inGroup('other').map((curve) => [curve.name, [curve]])];
  return grid('', charts.filter(([, curves]) => curves.length).map(([title, curves]) => card(title, '', counterChart(curves, data.seconds))));
}

function curves() {
  const curve = ({ name, groups, fit }) => {
    const line = fit?.r_squared >= 0.8 && `P50 ≈ ${number(fit.fixed_ms)} ms ${fit.ms_per_unit < 0 ? '−' : '+'} ${number(Math.abs(fit.ms_per_unit))} ms × ${scaling.field}`;
    return card(name, line || 'No straight line fits.', groups.every((group) => group.mean_value != null) ? scalingChart(groups, scaling.field)
      : table(groups, { value: 'value', count: 'count', 'P50, ms': 'p50_ms', 'P99, ms': 'p99_ms' }));
  };
  return scaling && grid('.thirds', [...scaling.requests, ...scaling.spans].slice(0, MAX_SCALING_CHARTS).map(curve));
}

function spanRemarks(row) {
  return [
    row.is_step && 'step', row.in_slow_steps && 'in slow steps only', row.share_of_steps != null && row.share_of_steps < 1 && `inside of ${percent(row.share_of_steps)} of steps`,
    row.waits_for && `${percent(row.device_wait_ms / row.total_ms)} waiting for ${row.waits_for} on the device`,
    row.busy_ms != null && `busy ${duration(row.busy_ms)}`, row.unfinished && `${row.unfinished} unfinished`, row.cancelled && `${row.cancelled} cancelled`,
  ].filter(Boolean).join(', ');
}

function requests() {
  const { requests: rows } = data.waterfall;
  return rows.length > 0 && [waterfallChart(rows), table(rows, {
    request: 'id', 'arrival, s': 'arrival_s', prompt: 'prompt_tokens', output: 'output_tokens',
    'queue, ms': 'queue_ms', 'TTFT, ms': 'ttft_ms', 'TPOT, ms': 'tpot_ms', 'end to end, ms': 'e2el_ms',
  })];
}

function devices() {
  const faults = (row) => Object.entries({ ...row.flagged, unfinished: row.unfinished }).filter(([, count]) => count).map((pair) => pair.join(': ')).join(', ');
  return [
    table(report.devices, { device: 'device', process: 'process', spans: 'spans', 'error, µs': 'median_error_us', 'at most': 'error_us', 'drift, ppm': 'drift_ppm', faults }),
    table(report.device_steps, {
      step: 'step', process: 'process', count: 'count', 'busy, ms': 'busy_ms', 'idle, ms': 'idle_ms', 'longest gap, ms': 'longest_gap_ms', 'launch delay, ms': 'launch_delay_ms',
    }),
  ];
}

function exposed() {
  const segments = data.segments.slice(0, -1);
  const steps = report.exposed.slice(0, MAX_EXPOSED_BARS).map((row) =>
    ({ name: `${row.step} in ${row.process}`, count: row.count, mean_ms: row.step_ms, phase_ms: segments.map(([key]) => row.exposed[key]) }));
  return phaseChart({ names: segments.map(([, title]) => title), steps }, data.segments.at(-1)[1]);
}

const isSample = data.waterfall.requests.length < data.waterfall.of;
const sections = [
  ['Findings', '', [
    findings(),
    report.lost.map((lost) => element('.card.finding', `${number(lost.events)} events and ${number(lost.details)} details were lost: ${lost.cause}.`)),
    report.serving_withheld && element('.card.finding', report.serving_withheld),
    serving?.duplicate_ids > 0 && element('.card.finding', `${number(serving.duplicate_ids)} requests shared an id with another, and are in no latency.`),
    tiles(),
  ]],
  ['Stacks', 'What the threads of the steps were running. Each call is below its caller, and as wide as its share of the samples.', flames()],
  ['Latency', 'Measured in the server, without the network and the client. The scales are logarithmic.', latencies()],
  [data.timelines[0]?.is_step ? 'Step time' : 'Span time', 'Each dot is the longest in its part of the run. Drag to zoom, and double-click to go back.',
    grid('', data.timelines.map((timeline) => card(timeline.name, '', stepChart(timeline, data.seconds))))],
  ['Time by phase', 'The mean step of each kind, split by the self time of the spans in it.', data.phases.names.length > 0 && phaseChart(data.phases, 'the rest of the step')],
  [`By ${scaling?.field}`, '', curves()],
  ['Counters', data.counters.has_more && 'These are the first of each kind; the trace has all.', counters()],
  ['Requests', isSample && `The slowest of ${number(data.waterfall.of)} completed requests, and an even sample of the others.`, requests()],
  ['Spans', 'In milliseconds. Click a heading to sort.', table(report.spans, {
    span: 'name', domain: 'domain', count: 'count', total: 'total_ms', self: 'self_ms', mean: 'mean_ms',
    P50: 'p50_ms', P90: 'p90_ms', P99: 'p99_ms', max: 'max_ms', remarks: spanRemarks,
  })],
  ['Events', '', table(report.events, { event: 'name', domain: 'domain', count: 'count' })],
  ['Bubbles', 'In milliseconds, from the end of one forward pass to the start of the next, idle time included.', table(report.bubbles, {
    between: (row) => `${row.span}${row.on_device ? ' on the device' : ''}`, count: 'count', total: 'total_ms', mean: 'mean_ms',
    P50: 'p50_ms', P90: 'p90_ms', P99: 'p99_ms', max: 'max_ms', '% of a typical cycle': (row) => 100 * row.typical_share,
  })],
  ['Devices', "The error bounds each end of a span on the host's timeline. Times a step are means, apart from the longest gap.", devices()],
  ['Links', 'Raw means for a transfer, in milliseconds.', table(report.links, {
    from: 'from', to: 'to', count: 'transfers', 'to host': 'T_GPU_to_CPU_ms', serialise: 'T_CPU_to_NIC_ms', wire: 'T_NIC_to_NIC_ms', 'wire is': 'wire_time',
    deserialise: 'T_NIC_to_CPU_ms', 'to device': 'T_CPU_to_GPU_ms', receiver: 'recv_proc_ms', 'MB/s': 'NetworkBandwidth_MBps',
  })],
  ['Exposed time', 'What the mean step of each process waited for. The parts add up to the step.', report.exposed.length > 0 && exposed()],
  ['Stragglers', "A step's straggler has the most work of its own. Its lead is over the median of the other ranks.", table(report.stragglers, {
    process: 'process', step: 'step', 'straggler in': 'straggled', 'of steps': 'steps', 'lead, ms': 'median_lead_ms', 'at most': 'max_lead_ms',
  })],
  ['Clocks', 'How the hosts were put on one timeline.', table(report.clocks, {
    host: 'host', 'aligned by': 'aligned_by', 'correction, ms': 'correction_ms', 'error, µs': 'error_us', 'drift, ppm': 'drift_ppm',
  })],
].map(([title, remark, content]) => ({ title, remark, content: [content].flat(2).filter(Boolean) })).filter(({ content }) => content.length);

const names = [...new Set(processes)];
const subject = names.slice(0, 3).join(', ') + (names.length > 3 ? ', …' : '');
const began = `${new Date(data.began_unix_ms).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
const notes = [
  ...report.warnings, ...report.notes,
  report.warmup_steps > 0 && `All that began before ${report.warmup_steps} steps had ended is left out as warm-up.`,
  data.is_pruned && 'Long tables show their first rows; tickline report --json gives all.',
  `Made by Tickline ${data.version}.`,
];
document.title = `${subject} · Tickline report`;
document.body.append(
  element('header', element('h1', subject),
    faint(`${began} · ${duration(1000 * data.seconds)} · ${data.process_count} ${data.process_count === 1 ? 'process' : 'processes'}`),
    element('nav', sections.map(({ title }, index) => Object.assign(element('a', title), { href: `#part-${index}` })))),
  element('main', sections.map(({ title, remark, content }, index) =>
    Object.assign(element('section', element('h2', title), remark && faint(remark), content), { id: `part-${index}` }))),
  element('footer', notes.filter(Boolean).map((note) => faint(note))),
);
