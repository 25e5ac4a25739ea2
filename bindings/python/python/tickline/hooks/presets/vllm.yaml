# vLLM V1. checks/vllm_symbols.py compares this file and its handlers with the source in a wheel.
# Of two entries for one function, the later is the outer.

# The API server, which records each request's arrival and tokens
- symbol: vllm.v1.engine.async_llm:AsyncLLM.__init__
  handler: tickline.hooks.presets.vllm:name_api_server
  always: true
- symbol: vllm.v1.engine.output_processor:OutputProcessor.add_request
  handler: tickline.hooks.presets.vllm:arrive
- symbol: vllm.v1.engine.output_processor:OutputProcessor.process_outputs
  name: detokenize
  domain: Request
- symbol: vllm.v1.engine.output_processor:OutputProcessor.process_outputs
  handler: tickline.hooks.presets.vllm:output
- symbol: vllm.v1.engine.output_processor:OutputProcessor.abort_requests
  handler: tickline.hooks.presets.vllm:abort
- symbol: vllm.v1.engine.output_processor:OutputProcessor.propagate_error
  handler: tickline.hooks.presets.vllm:fail_all

# The engine core
- symbol: vllm.v1.core.sched.scheduler:Scheduler.__init__
  handler: tickline.hooks.presets.vllm:name_engine
  always: true
- symbol: vllm.v1.engine.core:EngineCore.step
  handler: tickline.hooks.presets.vllm:engine_step
- symbol: vllm.v1.engine.core:EngineCore.step_with_batch_queue
  handler: tickline.hooks.presets.vllm:engine_step
- symbol: vllm.v1.engine.core:EngineCore._wait_for_output
  name: wait_for_model
  domain: ModelExecute
- symbol: vllm.v1.core.sched.scheduler:Scheduler.schedule
  name: schedule
  domain: BatchSchedule
- symbol: vllm.v1.core.sched.scheduler:Scheduler.schedule
  handler: tickline.hooks.presets.vllm:schedule
  always: true
- symbol: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
  name: update
  domain: BatchSchedule
- symbol: vllm.v1.core.sched.scheduler:Scheduler.add_request
  handler: tickline.hooks.presets.vllm:wait
- symbol: vllm.v1.core.sched.scheduler:Scheduler._preempt_request
  handler: tickline.hooks.presets.vllm:preempt
- symbol: vllm.v1.core.sched.scheduler:Scheduler._free_request
  handler: tickline.hooks.presets.vllm:leave

# The workers
- symbol: vllm.v1.worker.worker_base:WorkerWrapperBase.init_device
  handler: tickline.hooks.presets.vllm:name_worker
  always: true
- symbol: vllm.v1.worker.worker_base:WorkerWrapperBase.execute_model
  handler: tickline.hooks.presets.vllm:worker_step
  always: true
- symbol: vllm.v1.worker.gpu_worker:Worker.execute_model
  name: forward
  domain: ModelExecute
  device: true
- symbol: vllm.v1.worker.gpu_worker:Worker.sample_tokens
  name: sample
  domain: ModelExecute
  device: true
- symbol: vllm.v1.worker.gpu_worker:Worker.sample_tokens
  handler: tickline.hooks.presets.vllm:rejoin_step
