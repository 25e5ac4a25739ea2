# `transformers serve --continuous-batching`, and any other use of continuous batching.
# Of two entries for one function, the later is the outer.

# Processes
- symbol: transformers.cli.serve:Serve.run
  handler: tickline.hooks.presets.transformers.api_server:start
  always: true
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchingManager._run_generation_loop
  handler: tickline.hooks.presets.transformers.engine:name_engine
  always: true
- symbol: transformers.cli.serving.model_manager:EngineClient.run_engine
  handler: tickline.hooks.presets.transformers.engine:serve
  always: true
  requests: true
- symbol: transformers.cli.serving.model_manager:ModelManager.shutdown
  handler: tickline.hooks.presets.transformers.api_server:stop
  always: true
- symbol: multiprocessing.process:BaseProcess.terminate
  caller_filter: run_api_servers
  handler: tickline.hooks.presets.transformers.api_server:terminate
  always: true

# Spans
- symbol: transformers.cli.serving.utils:BaseHandler.render_messages
  name: tokenize
  domain: Request
- symbol: transformers.generation.continuous_batching.scheduler:*Scheduler.schedule_batch
  name: schedule
  domain: BatchSchedule
- symbol: transformers.generation.continuous_batching.input_outputs:ContinuousBatchingIOs.prepare_batch_tensors
  name: prepare_inputs
  domain: ModelExecute
- symbol: transformers.generation.continuous_batching.model_runner:ModelRunner.compute_batch
  name: forward
  domain: ModelExecute
  device: true
  stream: this.inputs_and_outputs.compute_stream
- symbol: transformers.generation.continuous_batching.model_runner:ModelRunner._sample
  name: sample
  domain: ModelExecute
  device: true
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchProcessor.update_batch
  name: update
  domain: BatchSchedule

# Steps
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchingManager._generation_loop_body
  handler: tickline.hooks.presets.transformers.engine:turn
- symbol: transformers.generation.continuous_batching.scheduler:*Scheduler.schedule_batch
  handler: tickline.hooks.presets.transformers.engine:schedule
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchProcessor.prepare_next_batch
  handler: tickline.hooks.presets.transformers.engine:end_step_if_idle

# Requests in the engine
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchingManager.add_request
  handler: tickline.hooks.presets.transformers.engine:submit
  requests: true
- symbol: transformers.generation.continuous_batching.requests:RequestState.__post_init__
  handler: tickline.hooks.presets.transformers.engine:arrive
  requests: true
- symbol: transformers.generation.continuous_batching.scheduler:Scheduler.add_waiting_request
  handler: tickline.hooks.presets.transformers.engine:wait
- symbol: transformers.generation.continuous_batching.input_outputs:ContinuousBatchingIOs.prepare_batch_update
  handler: tickline.hooks.presets.transformers.engine:note_lengths
  requests: true
- symbol: transformers.generation.continuous_batching.continuous_api:ContinuousBatchProcessor.update_batch
  handler: tickline.hooks.presets.transformers.engine:output
  requests: true
- symbol: transformers.generation.continuous_batching.scheduler:Scheduler.clear_cancelled_requests
  handler: tickline.hooks.presets.transformers.engine:cancel
  requests: true
- symbol: transformers.generation.continuous_batching.continuous_api:OutputRouter.fail_and_deliver
  handler: tickline.hooks.presets.transformers.engine:fail
  requests: true

# Requests in the API server
- symbol: uvicorn.protocols.http.*_impl:RequestResponseCycle.__init__
  handler: tickline.hooks.presets._http:parse
- symbol: fastapi.applications:FastAPI.__call__
  handler: tickline.hooks.presets._http:receive
- symbol: transformers.cli.serving.model_manager:EngineClient._send_request
  handler: tickline.hooks.presets.transformers.api_server:generate
  requests: true
- symbol: transformers.cli.serving.utils:make_request_id
  handler: tickline.hooks.presets.transformers.api_server:arrive
  requests: true
- symbol: transformers.cli.serving.utils:BaseHandler.read_queue_outputs
  handler: tickline.hooks.presets.transformers.api_server:take
  requests: true
- symbol: transformers.cli.serving.utils:Detokenizer.cancel
  handler: tickline.hooks.presets.transformers.api_server:close
  requests: true
