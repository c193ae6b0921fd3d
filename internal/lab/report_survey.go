package lab

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/speedtest/speedtest/survey"
)

var surveyColumns = []string{"Scenario", "TCP up, down", "Delay added", "Largest datagram", "UDP capacity", "Searched in", "Bufferbloat in", "Verdict"}

// surveyCells returns a row of the summary's table of surveys.
func surveyCells(got *survey.Result) []string {
	var pairs [5][]string
	for _, direction := range directions {
		cells := [len(pairs)]string{unknown, unknown, unknown, unknown, unknown}
		if load := loadOf(got, direction); load != nil {
			if cells[0] = load.Rate.String(); load.Latency != nil && load.Latency.Added != nil {
				cells[1] = millis(*load.Latency.Added)
			}
		}
		if largest := got.MaxDatagram.Search(direction); largest != nil {
			cells[2] = fmt.Sprint(largest.Size)
		}
		if found := got.UDPCapacity.Search(direction); found != nil {
			cells[3], cells[4] = found.Rate.String(), seconds(found.Elapsed)
		}
		for i, cell := range cells {
			pairs[i] = append(pairs[i], cell)
		}
	}
	var row []string
	for _, pair := range pairs {
		row = append(row, strings.Join(pair, ", "))
	}
	return append(row, cmp.Or(bloatedDirections(got), unknown))
}
