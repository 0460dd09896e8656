"""The dispatcher, which turns the plan into attempts, and the executors that run them."""
