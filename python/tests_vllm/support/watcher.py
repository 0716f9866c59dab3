"""A worker extension that shows what each rank's sampler gives. vLLM itself reads only the first rank's."""


class Watcher:
    def watch_steps(self):
        sampler = self.model_runner.sampler
        step = sampler.step
        self._steps = []

        def watched_step(*positional, **named):
            output = step(*positional, **named)
            self._steps.append(output.sampled_token_ids.tolist())
            return output

        sampler.step = watched_step

    def watched_steps(self):
        return self._steps
