# vLLM. Of two entries for one function, the later is the outer.

# The front end
- symbol: uvicorn.protocols.http.*_impl:RequestResponseCycle.__init__
  handler: tickline.hooks.presets._http:parse
- symbol: fastapi.applications:FastAPI.__call__
  handler: tickline.hooks.presets._http:receive
- symbol: vllm.v1.engine.async_llm:AsyncLLM.__init__
  handler: tickline.hooks.presets.vllm.front_end:start
  always: true
- symbol: vllm.v1.engine.llm_engine:LLMEngine.__init__
  handler: tickline.hooks.presets.vllm.front_end:start
  always: true
- symbol: vllm.v1.utils:RustFrontendProcessManager.__init__
  handler: tickline.hooks.presets.vllm.front_end:start_in_rust
  always: true
  min_version: "0.22"
- symbol: vllm.v1.engine.output_processor:OutputProcessor.add_request
  handler: tickline.hooks.presets.vllm.front_end:arrive
  always: true
  requests: true
- symbol: vllm.v1.engine.output_processor:OutputProcessor.process_outputs
  name: detokenize
  domain: Request
- symbol: vllm.v1.engine.output_processor:OutputProcessor.process_outputs
  handler: tickline.hooks.presets.vllm.front_end:detokenize
  requests: true
- symbol: vllm.v1.engine.output_processor:OutputProcessor._update_stats_from_finished
  handler: tickline.hooks.presets.vllm.front_end:finish
  always: true
  requests: true
- symbol: vllm.v1.engine.output_processor:OutputProcessor.abort_requests
  handler: tickline.hooks.presets.vllm.front_end:abort
  always: true
  requests: true
- symbol: vllm.v1.engine.output_processor:RequestOutputCollector.get
  handler: tickline.hooks.presets.vllm.front_end:take
  requests: true
- symbol: vllm.v1.engine.output_processor:RequestOutputCollector.get_nowait
  handler: tickline.hooks.presets.vllm.front_end:take
  requests: true
- symbol: vllm.v1.utils:shutdown
  handler: tickline.hooks.presets.vllm.front_end:stop
  always: true
- symbol: vllm.utils.system_utils:kill_process_tree
  handler: tickline.hooks.presets._shared:kill_process_tree
  always: true

# The engine core
- symbol: vllm.v1.core.sched.scheduler:Scheduler.__init__
  handler: tickline.hooks.presets.vllm.engine:start
  always: true
- symbol: vllm.v1.executor.ray_executor:RayDistributedExecutor._compiled_ray_dag
  handler: tickline.hooks.presets.vllm.engine:start_compiled_graph
  always: true
  max_version: "0.32.99"
- symbol: vllm.v1.engine.core:EngineCore.preprocess_add_request
  handler: tickline.hooks.presets.vllm.engine:receive
  always: true
  requests: true
- symbol: vllm.v1.core.sched.scheduler:Scheduler.add_request
  handler: tickline.hooks.presets.vllm.engine:wait
- symbol: vllm.v1.core.sched.scheduler:Scheduler.schedule
  name: schedule
  domain: BatchSchedule
- symbol: vllm.v1.core.sched.scheduler:Scheduler.schedule
  handler: tickline.hooks.presets.vllm.engine:schedule
  always: true
- symbol: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
  name: update
  domain: BatchSchedule
- symbol: vllm.v1.core.sched.scheduler:Scheduler.update_from_output
  handler: tickline.hooks.presets.vllm.engine:update
  always: true
- symbol: vllm.v1.core.sched.scheduler:Scheduler._preempt_request
  handler: tickline.hooks.presets.vllm.engine:preempt
  always: true
- symbol: vllm.v1.core.sched.scheduler:Scheduler._free_request
  handler: tickline.hooks.presets.vllm.engine:leave
  always: true

# The engine's wait for its workers, which may poll. Older releases have only a context manager around it.
- symbol: vllm.v1.engine.core:EngineCore.log_iteration_details
  name: wait_for_model
  domain: Communication
  max_version: "0.25.99"
- symbol: vllm.v1.engine.core:EngineCore.capture_iteration_details
  name: wait_for_model
  domain: Communication
  min_version: "0.26"
  max_version: "0.33.99"
- symbol: vllm.v1.engine.core:EngineCore._wait_for_output
  name: wait_for_model
  domain: Communication
  min_version: "0.34"

# The workers
- symbol: vllm.v1.worker.worker_base:WorkerWrapperBase.init_device
  handler: tickline.hooks.presets.vllm.worker:start
  always: true
- symbol: vllm.v1.worker.worker_base:WorkerWrapperBase.execute_model
  handler: tickline.hooks.presets.vllm.worker:forward
  always: true
- symbol: vllm.v1.worker.gpu_worker:Worker.sample_tokens
  handler: tickline.hooks.presets.vllm.worker:sample
- symbol: vllm.v1.worker.gpu_worker:Worker.execute_dummy_batch
  name: dummy_forward
  domain: ModelExecute
  device: true
