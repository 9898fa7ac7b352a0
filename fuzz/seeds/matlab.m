% Parameters
clear all
table = [1, 2; 3 4]';  s.limit = uint8(200);
gain = max(table(2, :)) .^ 2 / pi;
for k = 1:2:5
  if k > 2 && ~false, gain = gain + k; else gain = -gain; end
end
switch s.limit
  case {1, 2}
    name = 'low';
  otherwise
    name = "high";
end
