const data = JSON.parse(document.getElementById('data').textContent);
const { report, scaling, processes } = data.tables;
const { serving } = report;
const LATENCIES = { ttft_ms: 'Time to first token', tpot_ms: 'Time per output token', itl_ms: 'Inter-token latency', e2el_ms: 'End to end', queue_ms: 'Time in the queue' };
const MAX_SCALING_CHARTS = 9;
const MAX_EXPOSED_BARS = 64;

const grid = (kind, cards) => cards.length > 0 && element(`.grid${kind}`, cards);

/** One of the report's tables, and a note if it was cut. */
const reportTable = (key, columns) => [cutNote(report, key, 'rows'), table(report[key], columns)];

function tiles() {
  const tile = (title, value, unit, remark) => element('.card', faint(title), element('b', value, element('small', ` ${unit}`)), faint(remark));
  const time = (title, p50, p99) => tile(`${title}, P50`, ...duration(p50).split(' '), `P99 ${duration(p99)}`);
  const latency = (title, key) => serving[`max_${key}`] > 0 && time(title, serving[`median_${key}`], serving[`p99_${key}`]);
  const apart = serving && Object.entries({ failed: serving.failed, cancelled: serving.cancelled, 'seen in part': serving.partly_seen, 'in the warm-up': serving.in_warmup })
    .filter(([, count]) => count > 0).map(([what, count]) => `${number(count)} ${what}`).join(', ');
  const served = serving ? [
    tile('Requests', number(serving.completed), 'completed', apart || `${number(serving.request_throughput)} a second`),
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
  const charts = data.histograms.map((histogram) => {
    const { key, counts } = histogram;
    const shown = counts.filter(Boolean).length > 1 ? card(LATENCIES[key], figures(key), histogramChart(histogram))
      : card(LATENCIES[key], '', element('p', `${duration(serving[`median_${key}`])}, from ${countOf(Math.max(...counts), 'value')}`));
    return Object.assign(shown, { title: serving.meanings[key] });
  });
  return [grid('.thirds', charts), serving?.itl_and_tpot.length > 0 && card('Why ITL and TPOT differ', serving.itl_and_tpot.join(' '))];
}

function timelines() {
  const isStep = data.timelines[0]?.is_step;
  const kinds = report.spans.filter((row) => row.is_step === isStep && row.count > 1 && !row.in_slow_steps).length;
  return [
    kinds > data.timelines.length && faint(`These are the ${data.timelines.length} names with the most time. The table of spans has the others.`),
    grid('', data.timelines.map((timeline) => card(timeline.name, '', stepChart(timeline, data)))),
  ];
}

function counters() {
  const inGroup = (group) => data.counters.curves.filter((curve) => curve.group === group);
  const groups = [['KV cache', inGroup('kv_cache')], ['Queues', inGroup('queues')], ['Waits for the CPU', inGroup('cpu_waits')],
    ...inGroup('other').map((curve) => [curve.name, [curve]])];
  const sets = groups.flatMap(([title, curves]) => byScale(curves).map((curves) => ({ title, curves })));
  const changes = ({ values }) => values.some((value) => value !== values[0]);
  const { charted = [], constant = [] } = Object.groupBy(sets, ({ curves }) => (curves.some(changes) ? 'charted' : 'constant'));
  return [
    grid('', charted.map(({ title, curves }) => card(title, '', counterChart(curves, data)))),
    table(constant.flatMap(({ curves }) => curves), { 'never changed': 'name', value: ({ values }) => values[0] }),
  ];
}

function curves() {
  if (!scaling) return null;
  const curve = (owner) => {
    const { name, groups, fit } = owner;
    if (groups.length === 1) return card(name, '', element('p', `All have the value ${groups[0].value}. P50 ${duration(groups[0].p50_ms)} · P99 ${duration(groups[0].p99_ms)}`));
    if (groups.some((group) => group.mean_value == null)) return card(name, '', groupChart(groups), cutNote(owner, 'groups', 'values'));
    const line = fit?.r_squared >= 0.8 && `P50 ≈ ${number(fit.fixed_ms)} ms ${fit.ms_per_unit < 0 ? '−' : '+'} ${number(Math.abs(fit.ms_per_unit))} ms × ${scaling.field}`;
    return card(name, line || (fit && 'No straight line fits.'), scalingChart(groups, scaling.field));
  };
  const spans = scaling.spans.slice(0, MAX_SCALING_CHARTS - scaling.requests.length);
  return [grid('.thirds', [...scaling.requests, ...spans].map(curve)), cutNote(scaling, 'spans', 'spans', spans.length)];
}

function spanRemarks(row) {
  return [
    row.is_step && 'step', row.in_slow_steps && 'in slow steps only', row.share_of_steps != null && row.share_of_steps < 1 && `inside of ${percent(row.share_of_steps)} of steps`,
    row.waits_for && `${percent(row.device_wait_ms / row.total_ms)} waiting for ${row.waits_for} on the device`,
    row.busy_ms != null && `busy ${duration(row.busy_ms)}`, row.unfinished && `${row.unfinished} unfinished`, row.cancelled && `${row.cancelled} cancelled`,
  ].filter(Boolean).join(', ');
}

function requests() {
  const { requests: rows, counts } = data.waterfall;
  const choice = serving ? 'those that findings name, the longest, the first that failed or never ended, and an even sample of all' : 'those that findings name, and the first that failed';
  return rows.length > 0 && [
    rows.length < counts.all && faint(`These are ${number(rows.length)} of ${number(counts.all)} requests: ${choice}.`),
    waterfallChart(data.waterfall, data.findings),
    table(rows, {
      request: 'id', outcome: 'outcome', 'arrival, s': 'start_s', prompt: 'prompt_tokens', output: 'output_tokens',
      'queue, ms': 'queue_ms', 'TTFT, ms': 'ttft_ms', 'TPOT, ms': 'tpot_ms', 'end to end, ms': 'length_ms',
    }),
  ];
}

const DRIFT_COLUMNS = { 'drift, ppm': 'drift_ppm', '± ppm': 'drift_error_ppm' };

function devices() {
  const faults = (row) => Object.entries({ ...row.flagged, unfinished: row.unfinished }).filter(([, count]) => count).map((pair) => pair.join(': ')).join(', ');
  return [
    reportTable('devices', { device: 'device', process: 'process', spans: 'spans', 'error, µs': 'median_error_us', 'at most': 'error_us', ...DRIFT_COLUMNS, faults }),
    reportTable('device_steps', {
      step: 'step', process: 'process', count: 'count', 'busy, ms': 'busy_ms', 'idle, ms': 'idle_ms', 'longest gap, ms': 'longest_gap_ms', 'launch delay, ms': 'launch_delay_ms',
    }),
  ];
}

function exposed() {
  const segments = data.segments.slice(0, -1);
  const steps = report.exposed.slice(0, MAX_EXPOSED_BARS).map((row) =>
    ({ name: `${row.step} in ${row.process}`, count: row.count, mean_ms: row.step_ms, phase_ms: segments.map(([key]) => row.exposed[key]) }));
  return [cutNote(report, 'exposed', 'steps', steps.length), phaseChart({ names: segments.map(([, title]) => title), steps }, data.segments.at(-1)[1])];
}

function clocks() {
  if (data.has_one_clock) return data.process_count > 1 && faint(`All ${data.process_count} processes read the same clock, so their times need no alignment.`);
  const sharing = (row) => [row.processes.join(', '), row.processes_length && `and ${number(row.processes_length - row.processes.length)} more`].filter(Boolean).join(' ');
  return report.clocks.length > 0 && [
    faint('Each row is one clock, which all the processes in it share. The correction put it on the common timeline.'),
    ...reportTable('clocks', { host: 'host', 'aligned by': 'aligned_by', 'correction, ms': 'correction_ms', 'error, µs': 'error_us', ...DRIFT_COLUMNS, 'shared by': sharing }),
  ];
}

const details = [
  ['Stacks', 'What the threads of the steps were running. Each call is below its caller, and as wide as its share of the samples.', flames()],
  ['Latency', 'Measured in the server, without the network and the client. The scales are logarithmic.', latencies()],
  [data.timelines[0]?.is_step ? 'Step time' : 'Span time', 'Each dot is the longest in its part of the run. Drag to zoom, and double-click to go back.', timelines()],
  ['Time by phase', 'The mean step of each kind, split by the self time of the spans in it.', data.phases.names.length > 0 && phaseChart(data.phases, 'the rest of the step')],
  [`By ${scaling?.field}`, '', curves()],
  ['Counters', data.counters.has_more && 'These are the first of each kind; the trace has all.', counters()],
  ['Requests', '', requests()],
  ['Spans', 'In milliseconds. Click a heading to sort.', reportTable('spans', {
    span: 'name', domain: 'domain', count: 'count', total: 'total_ms', self: 'self_ms', mean: 'mean_ms',
    P50: 'p50_ms', P90: 'p90_ms', P99: 'p99_ms', max: 'max_ms', remarks: spanRemarks,
  })],
  ['Events', '', reportTable('events', { event: 'name', domain: 'domain', count: 'count' })],
  ['Bubbles', 'In milliseconds, from the end of one forward pass to the start of the next, idle time included.', reportTable('bubbles', {
    between: (row) => `${row.span}${row.on_device ? ' on the device' : ''}`, count: 'count', total: 'total_ms', mean: 'mean_ms',
    P50: 'p50_ms', P90: 'p90_ms', P99: 'p99_ms', max: 'max_ms', '% of a typical cycle': (row) => 100 * row.typical_share,
  })],
  ['Devices', "The error bounds each end of a span on the host's timeline. Times a step are means, apart from the longest gap.", devices()],
  ['Links', "Raw means for a transfer, in milliseconds. Comm is to host, serialise and wire, and compute is the sender's.", reportTable('links', {
    link: (row) => `${row.from} → ${row.to}`, count: 'transfers', compute: 'T_GPU_Compute_ms', 'to host': 'T_GPU_to_CPU_ms', serialise: 'T_CPU_to_NIC_ms',
    wire: 'T_NIC_to_NIC_ms', 'wire is': 'wire_time', deserialise: 'T_NIC_to_CPU_ms', 'to device': 'T_CPU_to_GPU_ms', receiver: 'recv_proc_ms',
    comm: 'total_comm_ms', 'compute %': 'compute_percent', 'MB/s': 'NetworkBandwidth_MBps',
  })],
  ['Exposed time', 'What the mean step of each process waited for. The parts add up to the step.', report.exposed.length > 0 && exposed()],
  ['Stragglers', "A step's straggler has the most work of its own. Its lead is over the median of the other ranks.", reportTable('stragglers', {
    process: 'process', step: 'step', 'straggler in': 'straggled', 'of steps': 'steps', 'lead, ms': 'median_lead_ms', 'at most': 'max_lead_ms',
  })],
  ['Clocks', '', clocks()],
];

function section([title, remark, content], index) {
  const parts = [content].flat(3).filter(Boolean);
  return parts.length > 0 && Object.assign(element('section', element('h2', title), remark && faint(remark), parts), { id: `part-${index}` });
}

const laterSections = details.map((part, index) => section(part, index + 1)).filter(Boolean);
const chartsId = laterSections.find((part) => part.querySelector('.over-the-run'))?.id;
const shownAlerts = alerts(data.findings, data.waterfall, report);
const findings = data.findings.length ? data.findings.map((finding, index) => findingCard(finding, index + 1, chartsId)) : noFinding(shownAlerts.length > 0);
const sections = [section(['Findings', '', [findings, tiles()]], 0), ...laterSections];

const names = [...new Set(processes)];
const subject = names.slice(0, 3).join(', ') + (names.length > 3 ? ', …' : '');
const [from_s, to_s] = data.range_s;
const began = `${new Date(data.began_unix_ms + 1000 * from_s).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
const notes = [
  ...report.notes,
  report.warmup_steps > 0 && `All that began before ${report.warmup_steps} steps had ended is left out as warm-up.`,
  `Made by Tickline ${data.version}.`,
];
document.title = `${subject} · Tickline report`;
document.body.append(
  element('header', element('h1', subject),
    faint(`${began} · ${duration(1000 * (to_s - from_s))} · ${countOf(data.process_count, 'process', 'processes')}`),
    shownAlerts,
    element('nav', sections.map((part) => link(part.firstChild.textContent, part.id)))),
  element('main', sections),
  element('footer', notes.filter(Boolean).map((note) => faint(note))),
);
