"""What a trace remembers: its ops (`tracer`), its writes (`journal`) and its reads (`guards`)."""
