"""One model call: prepare, plan, render, acquire, send, parse."""
