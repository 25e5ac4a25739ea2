# SGLang. Of two entries for one function, the later is the outer.

# The API server and the detokenizer
- symbol: uvicorn.protocols.http.*_impl:RequestResponseCycle.__init__
  handler: tickline.hooks.presets._http:parse
- symbol: fastapi.applications:FastAPI.__call__
  handler: tickline.hooks.presets._http:receive
- symbol: sglang.srt.managers.tokenizer_manager:TokenizerManager.__init__
  handler: tickline.hooks.presets.sglang.api_server:start
  always: true
- symbol: sglang.srt.managers.tokenizer_manager:TokenizerManager.generate_request
  handler: tickline.hooks.presets.sglang.api_server:generate
  requests: true
- symbol: sglang.srt.managers.tokenizer_manager:TokenizerManager._tokenize_one_request
  name: tokenize
  domain: Request
- symbol: sglang.srt.managers.tokenizer_manager:TokenizerManager._send_one_request
  handler: tickline.hooks.presets.sglang.api_server:dispatch
  requests: true
- symbol: sglang.srt.managers.tokenizer_manager:TokenizerManager._send_batch_request
  handler: tickline.hooks.presets.sglang.api_server:dispatch
  requests: true
- symbol: sglang.srt.managers.detokenizer_manager:DetokenizerManager.__init__
  handler: tickline.hooks.presets.sglang.api_server:start_detokenizer
  always: true
- symbol: sglang.srt.managers.detokenizer_manager:DetokenizerManager.handle_batch_token_id_out
  name: detokenize
  domain: Request
- symbol: sglang.srt.utils.process:kill_process_tree
  handler: tickline.hooks.presets._shared:kill_process_tree
  always: true

# The schedulers
- symbol: sglang.srt.managers.scheduler:run_scheduler_process
  handler: tickline.hooks.presets.sglang.scheduler:start
  always: true
- symbol: sglang.srt.managers.scheduler:Scheduler.maybe_init_rust_server
  handler: tickline.hooks.presets.sglang.scheduler:start_in_rust
  always: true
- symbol: sglang.srt.managers.scheduler:Scheduler._add_request_to_queue
  handler: tickline.hooks.presets.sglang.scheduler:wait
  always: true
  requests: true
- symbol: sglang.srt.managers.scheduler:Scheduler.get_next_batch_to_run
  handler: tickline.hooks.presets.sglang.scheduler:schedule
  always: true
- symbol: sglang.srt.managers.scheduler:Scheduler.run_batch
  handler: tickline.hooks.presets.sglang.scheduler:launch
  always: true
- symbol: sglang.srt.managers.scheduler:Scheduler.process_batch_result
  name: update
  domain: BatchSchedule
- symbol: sglang.srt.managers.scheduler:Scheduler.process_batch_result
  handler: tickline.hooks.presets.sglang.scheduler:update
  always: true
  requests: true
- symbol: sglang.srt.managers.scheduler_components.request_retirer:RequestRetirer.release
  handler: tickline.hooks.presets.sglang.scheduler:leave
  always: true
  requests: true
- symbol: sglang.srt.managers.scheduler_components.request_retirer:RequestRetirer.abort_retracted
  handler: tickline.hooks.presets.sglang.scheduler:leave
  always: true
  requests: true

# The model
- symbol: sglang.srt.model_executor.model_runner:ModelRunner.forward
  domain: ModelExecute
  device: true
- symbol: sglang.srt.model_executor.model_runner:ModelRunner.sample
  domain: ModelExecute
  device: true
- symbol: torch.cuda.streams:Event.synchronize
  name: wait_for_model
  domain: Communication
