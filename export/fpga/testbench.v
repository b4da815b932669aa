// Runs lif_core on the golden input, and after each step compares every state value and output.
// Run it in the folder of the images. It prints one line that begins with PASS, or stops at a FAIL.
module testbench;
`include "fpga_parameters.vh"
    localparam ROWS = SAMPLES * STEPS, STATE_WORD = 32 + 2 * STATE_BITS + WAIT_BITS;

    reg [31:0]           golden_input    [0:ROWS*INPUTS-1];
    reg [STATE_WORD-1:0] golden_state    [0:ROWS*NEURONS-1];
    reg [STATE_BITS-1:0] golden_currents [0:ROWS*NEURONS*LANES-1];
    reg [31:0]           golden_output   [0:ROWS*OUTPUTS-1];
    reg [31:0]           outputs         [0:OUTPUTS-1];

    reg         clk = 0, restart = 0, in_valid = 0, step = 0;
    reg  [31:0] in_index = 0, in_count = 0;
    wire        ready, out_valid;
    wire [31:0] out_index, out_value;
    integer     row, n, clocks = 0, words = 0, events = 0;

    lif_core core (
        .clk(clk), .restart(restart), .ready(ready), .in_valid(in_valid), .in_index(in_index),
        .in_count(in_count), .step(step), .out_valid(out_valid), .out_index(out_index), .out_value(out_value)
    );

    // Hands over the command that is set, and clocks until the core has done it.
    task run;
        begin : clocking
            forever begin
                #1 clk = 1;
                #1 {clk, restart, in_valid, step} = 0;
                clocks = clocks + 1;
                if (out_valid) outputs[out_index] = outputs[out_index] + out_value;
                if (ready !== 0) disable clocking;
            end
        end
    endtask

    // An unknown bit fails too, so that a missing or short file cannot pass.
    task check(input [8*7-1:0] what, input [127:0] found, input [127:0] expected);
        begin
            words = words + 1;
            if (found !== expected || ^expected === 1'bx) begin
                $display("FAIL: sample %0d, step %0d: %0s %0d is %0h, golden %0h",
                         row / STEPS, row % STEPS, what, n, found, expected);
                $fatal(1);
            end
        end
    endtask

    initial begin
        $readmemh("fpga_golden_input.hex", golden_input);
        $readmemh("fpga_golden_state.hex", golden_state);
        $readmemh("fpga_golden_currents.hex", golden_currents);
        $readmemh("fpga_golden_output.hex", golden_output);
        for (row = 0; row < ROWS; row = row + 1) begin
            if (row % STEPS == 0) begin
                restart = 1;
                run;
            end
            for (n = 0; n < OUTPUTS; n = n + 1) outputs[n] = 0;
            for (n = 0; n < INPUTS; n = n + 1)
                if (golden_input[row*INPUTS+n] !== 0) begin
                    {in_valid, in_index, in_count} = {1'b1, n, golden_input[row*INPUTS+n]};
                    run;
                end
            step = 1;
            run;
            for (n = 0; n < NEURONS * LANES; n = n + 1)
                check("current", core.currents[n], golden_currents[row*NEURONS*LANES+n]);
            for (n = 0; n < NEURONS; n = n + 1) begin
                check("neuron", core.states[n], golden_state[row*NEURONS+n]);
                events = events + (core.states[n][STATE_WORD-1-:32] != 0);
            end
            for (n = 0; n < OUTPUTS; n = n + 1) check("output", outputs[n], golden_output[row*OUTPUTS+n]);
        end
        $display("PASS: %0d samples of %0d steps, %0d words, %0d events, %0d clocks",
                 SAMPLES, STEPS, words, events, clocks);
        $finish;
    end
endmodule
