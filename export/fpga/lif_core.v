// An event-driven core of integer LIF neurons, for the images that `eventsnn export --format fpga` writes.
// A spike walks its own synapses, two clocks each; a silent source walks none. See docs/fpga.md.
`default_nettype none

module lif_core (
    input  wire               clk,
    input  wire               restart,    // begin a sample: hold for a clock, then wait for `ready`
    output wire               ready,      // the core takes `in_valid`, or else `step`, at the next edge
    input  wire               in_valid,   // input `in_index` sends `in_count` in this step
    input  wire        [31:0] in_index,
    input  wire signed [31:0] in_count,
    input  wire               step,       // this step's input is complete
    output reg                out_valid,  // output `out_index` sent `out_value`, which is not 0
    output reg         [31:0] out_index,
    output reg  signed [31:0] out_value
);
`include "fpga_parameters.vh"
    localparam S = STATE_BITS, D = DECAY_BITS + 1, SUM_BITS = DELAY_BITS + LANE_BITS;
    localparam NEURON_WORD = 6 * S + 2 * D + 32 + COUNT_BITS + WAIT_BITS + 3;
    localparam STATE_WORD = 32 + 2 * S + WAIT_BITS;
    localparam signed [63:0] HIGH = (64'sd1 <<< (S - 1)) - 1, LOW = -HIGH - 1, ONE = 64'sd1 <<< DECAY_BITS;
    localparam TO_ZERO = 0, TO_NEAREST = 2, RESET_VALUE = 1, RESET_SUBTRACT = 2;
    localparam CLEAR = 0, IDLE = 1, LOOKUP = 2, SPAN = 3, FETCH = 4, READ = 5, ADD = 6,
               LOAD = 7, CURRENT = 8, VOLTAGE = 9, COUNT = 10, NEXT = 11, FINISH = 12;

    function signed [S-1:0] saturate(input signed [63:0] x);
        saturate = x > HIGH ? HIGH : x < LOW ? LOW : x;
    endfunction

    function signed [S-1:0] decay(input signed [S-1:0] x, input [D-1:0] factor);
        reg signed [63:0] nudge;
        begin
            nudge = ROUNDING == TO_NEAREST ? ONE / 2 : ROUNDING == TO_ZERO && x < 0 ? ONE - 1 : 0;
            decay = (x * $signed({1'b0, factor}) + nudge) >>> DECAY_BITS;
        end
    endfunction

    // The network. A lane is one receptor of one neuron; a neuron's last lane is its receptor "v".
    reg [NEURON_WORD-1:0]          neurons  [0:NEURONS-1];
    reg [32+24+D:0]                lanes    [0:NEURONS*LANES-1];
    reg [2*POINTER_BITS-1:0]       fanout   [0:INPUTS+NEURONS-1];
    reg [SUM_BITS+WEIGHT_BITS-1:0] synapses [0:SYNAPSES-1];
    initial begin
        $readmemh("fpga_neurons.hex", neurons);
        $readmemh("fpga_lanes.hex", lanes);
        $readmemh("fpga_fanout.hex", fanout);
        $readmemh("fpga_synapses.hex", synapses);
    end

    // Its state. `sums` is a ring with a slot for each step of delay.
    reg [STATE_WORD-1:0] states   [0:NEURONS-1];
    reg [S-1:0]          currents [0:NEURONS*LANES-1];
    reg [31:0]           sums     [0:2**SUM_BITS-1];

    reg [3:0]              phase, after_spike;
    reg                    fresh, finishing;  // in step 0; in a step's second sweep
    reg [SUM_BITS-1:0]     cleared;
    reg [DELAY_BITS-1:0]   slot;
    reg [LANE_BITS-1:0]    neuron, lane, receptor;
    reg [POINTER_BITS-1:0] pointer;
    reg [31:0]             source;
    reg signed [31:0]      count;
    reg signed [S+7:0]     total;
    reg signed [34:0]      excess;
    reg signed [S-1:0]     v, w;

    // Every read is registered, so that the memories can be block RAM.
    reg signed [S-1:0]           v_init, bias, v_min, threshold, v_reset, adaptation, kept_v, kept_w, kept_i;
    reg signed [31:0]            v_drop, lane_bias, sent, sum;
    reg signed [23:0]            gain;
    reg signed [WEIGHT_BITS-1:0] weight;
    reg [D-1:0]                  v_decay, w_decay, i_decay;
    reg [COUNT_BITS-1:0]         max_spikes;  // 0: the neuron sends its voltage
    reg [WAIT_BITS-1:0]          refractory, kept_wait;
    reg [1:0]                    reset;
    reg                          inclusive, kept;
    reg [POINTER_BITS-1:0]       first, last;
    reg [DELAY_BITS-1:0]         delay;
    reg [LANE_BITS-1:0]          target;

    wire [DELAY_BITS-1:0] due = slot + delay;
    wire [SUM_BITS-1:0] place = phase == READ || phase == ADD ? {due, target}
                              : phase == CLEAR ? cleared : {slot, lane};

    always @(posedge clk) begin
        if (phase == LOAD) begin
            {v_init, bias, v_min, threshold, v_reset, adaptation, v_decay, w_decay,
             v_drop, max_spikes, refractory, reset, inclusive} <= neurons[neuron];
            {lane_bias, gain, i_decay, kept} <= lanes[lane];
            {sent, kept_v, kept_w, kept_wait} <= states[neuron];
            kept_i <= currents[lane];
        end
        if (phase == LOOKUP) {first, last} <= fanout[source];
        if (phase == FETCH || phase == ADD) {delay, target, weight} <= synapses[pointer];
        if (phase == LOAD || phase == READ) sum <= sums[place];
        if (phase == ADD) sums[place] <= sum + weight * count;
        else if (phase == CLEAR || phase == CURRENT || phase == FINISH) sums[place] <= 0;
    end

    wire                 blank    = fresh && !finishing;
    wire signed [S-1:0]  old_v    = blank ? v_init : kept_v;
    wire signed [S-1:0]  old_w    = blank ? 0 : kept_w;
    wire signed [S-1:0]  old_i    = blank ? 0 : kept_i;
    wire [WAIT_BITS-1:0] old_wait = blank ? 0 : kept_wait;
    wire                 resting  = old_wait != 0;
    wire signed [31:0]   arrived  = sum + lane_bias;
    wire signed [55:0]   drive    = gain * arrived;
    wire signed [COUNT_BITS:0] spikes = max_spikes == 0 ? 0 : sent;

    reg signed [S-1:0]  new_i, new_v, new_w;  // these hold nothing from one clock to the next
    reg signed [31:0]   value;
    reg [WAIT_BITS-1:0] new_wait;

    assign ready = phase == IDLE;

    always @(posedge clk) begin
        out_valid <= 0;
        if (restart) {phase, cleared, slot, fresh} <= {CLEAR[3:0], {SUM_BITS + DELAY_BITS{1'b0}}, 1'b1};
        else case (phase)
            CLEAR: begin
                cleared <= cleared + 1;
                if (&cleared) phase <= IDLE;
            end
            IDLE: begin
                {neuron, lane, receptor, total, finishing} <= 0;
                {source, count} <= {in_index, in_count};
                after_spike <= IDLE;
                if (in_valid) phase <= in_index < INPUTS ? LOOKUP : IDLE;
                else if (step) phase <= LOAD;
            end

            // Deliver `count` from `source`.
            LOOKUP: phase <= SPAN;
            SPAN: begin
                pointer <= first;
                phase <= first == last ? after_spike : FETCH;
            end
            FETCH: phase <= READ;
            READ: begin
                pointer <= pointer + 1;
                phase <= ADD;
            end
            ADD: phase <= pointer == last ? after_spike : READ;

            // The first sweep: integrate and fire.
            LOAD: phase <= finishing ? FINISH : CURRENT;
            CURRENT: begin
                new_i = saturate(decay(old_i, i_decay) + drive);
                currents[lane] <= kept ? new_i : 0;
                total <= total + new_i;
                lane <= lane + 1;
                receptor <= receptor + 1;
                phase <= receptor == LANES - 2 ? VOLTAGE : LOAD;
            end
            VOLTAGE: begin
                new_v = saturate(decay(old_v, v_decay) + total + bias);
                new_v = resting ? old_v : new_v < v_min ? v_min : new_v;
                new_w = decay(old_w, w_decay);
                {v, w} <= {new_v, new_w};
                excess <= new_v - threshold - new_w - (inclusive ? 0 : 1);
                count <= 0;
                phase <= COUNT;
            end
            COUNT:  // a clock for each spike, in place of a divider
                if (!resting && excess >= 0 && count < max_spikes) begin
                    count <= count + 1;
                    excess <= excess - v_drop;
                end else begin
                    value = max_spikes == 0 ? v : count;
                    states[neuron] <= {value, v, w, old_wait};
                    count <= value;
                    source <= INPUTS + neuron;
                    after_spike <= NEXT;
                    phase <= value == 0 ? NEXT : LOOKUP;
                end
            NEXT: begin
                {receptor, total} <= 0;
                finishing <= neuron == NEURONS - 1;
                neuron <= neuron == NEURONS - 1 ? 0 : neuron + 1;
                lane <= neuron == NEURONS - 1 ? LANES - 1 : lane + 1;
                phase <= LOAD;
            end

            // The second sweep, once all have fired: jumps, reset, adaptation.
            FINISH: begin
                new_v = resting || (spikes != 0 && refractory != 0) ? old_v : saturate(old_v + drive);
                if (reset == RESET_VALUE && spikes != 0) new_v = v_reset;
                if (reset == RESET_SUBTRACT) new_v = saturate(new_v - spikes * v_drop);
                new_w = saturate(old_w + spikes * adaptation);
                new_wait = spikes != 0 ? refractory : old_wait;
                if (new_wait != 0) new_wait = new_wait - 1;
                states[neuron] <= {sent, new_v, new_w, new_wait};
                currents[lane] <= 0;
                out_valid <= sent != 0 && neuron >= OUTPUT_FIRST && neuron < OUTPUT_FIRST + OUTPUTS;
                out_index <= neuron - OUTPUT_FIRST;
                out_value <= sent;
                neuron <= neuron + 1;
                lane <= lane + LANES;
                phase <= neuron == NEURONS - 1 ? IDLE : LOAD;
                if (neuron == NEURONS - 1) begin
                    slot <= slot + 1;
                    fresh <= 0;
                end
            end
            default: phase <= IDLE;
        endcase
    end
endmodule

`default_nettype wire
