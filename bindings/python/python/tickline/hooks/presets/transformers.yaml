# `transformers serve --continuous-batching`, and any other use of continuous batching.
# Of two entries for one function, the later is the outer.

# Processes
- symbol: transformers.cli.serve:Serve.run
  handler: tickline.hooks.presets.transformers:name_api_server
  always: true
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchingManager._run_generation_loop
  handler: tickline.hooks.presets.transformers:name_engine
  always: true
  min_version: "5.27"

# Spans
- symbol: transformers.cli.serving.utils:BaseHandler.render_messages
  name: tokenize
  domain: Request
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.scheduler:*Scheduler.schedule_batch
  name: schedule
  domain: BatchSchedule
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.input_outputs:ContinuousBatchingIOs.prepare_batch_tensors
  name: prepare_inputs
  domain: ModelExecute
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.model_runner:ModelRunner.compute_batch
  name: forward
  domain: ModelExecute
  device: true
  stream: this.inputs_and_outputs.compute_stream
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.model_runner:ModelRunner._sample
  name: sample
  domain: ModelExecute
  device: true
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchProcessor.update_batch
  name: update
  domain: BatchSchedule
  min_version: "5.27"

# Steps
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchingManager._generation_loop_body
  handler: tickline.hooks.presets.transformers:turn
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.scheduler:*Scheduler.schedule_batch
  handler: tickline.hooks.presets.transformers:schedule
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchProcessor.prepare_next_batch
  handler: tickline.hooks.presets.transformers:end_step_if_idle
  min_version: "5.27"

# Requests
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchingManager.add_request
  handler: tickline.hooks.presets.transformers:submit
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.requests:RequestState.__post_init__
  handler: tickline.hooks.presets.transformers:arrive
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.scheduler:Scheduler.add_waiting_request
  handler: tickline.hooks.presets.transformers:wait
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.input_outputs:ContinuousBatchingIOs.prepare_batch_update
  handler: tickline.hooks.presets.transformers:note_lengths
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchProcessor.update_batch
  handler: tickline.hooks.presets.transformers:output
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.scheduler:Scheduler.clear_cancelled_requests
  handler: tickline.hooks.presets.transformers:cancel
  min_version: "5.27"
- symbol: transformers.generation.continuous_batching.continuous_api:OutputRouter.fail_and_deliver
  handler: tickline.hooks.presets.transformers:fail
  min_version: "5.27"
