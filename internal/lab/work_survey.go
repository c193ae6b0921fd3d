package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/survey"
)

// surveyTime is the longest that a survey may take, and capacityTime each search for a capacity.
const surveyTime, capacityTime = 40 * time.Second, 4 * time.Second

// A fullSurvey is the survey command with no flags, on a link that has one deep queue.
type fullSurvey struct{}

func (fullSurvey) String() string { return "a survey, with no flags" }

func (fullSurvey) measure(ctx context.Context, t *trial) error {
	if err := t.serveOurs(ctx, nativePort); err != nil {
		return err
	}
	stdout, _, runErr := program.Run(ctx, program.Spec{
		Args: []string{t.Self, "survey", serverAddress(nativePort), "-J"}, Log: t.log("ours"), Enter: t.bed.Client.Enter, Limit: 3 * surveyTime,
	})
	got := new(survey.Result)
	if err := cmp.Or(runErr, json.Unmarshal(stdout, got)); err != nil {
		got.Success, got.Error = false, cmp.Or(got.Error, err.Error())
	}
	got.Probes = nil // they are in the command's own output
	t.result.Survey, t.result.Checks = got, t.Policy.judgeSurvey(t.Scenario, t.Backend, got)
	return t.count(ctx)
}
